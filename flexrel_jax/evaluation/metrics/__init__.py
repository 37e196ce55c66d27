"""Metrics in plain NumPy. None takes a model."""
