"""The tasks that `flexrel eval` can run, one to a file."""
