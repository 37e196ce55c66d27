"""Evaluation: one file a task."""
