"""What a config may say, and how a config file is read."""
