"""Flax Linen modules: one transformer block, and the towers built from it."""
