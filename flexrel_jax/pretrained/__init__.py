"""Published weights, read into our modules."""
