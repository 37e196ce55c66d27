"""Fetches the public datasets, and lays them out as the readers expect."""
