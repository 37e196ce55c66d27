"""The way from a dataset's files to a training batch."""
