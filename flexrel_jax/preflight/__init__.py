"""Finds out before a run whether it will work."""
