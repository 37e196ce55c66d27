"""Scoring files of predictions, which needs no model."""
