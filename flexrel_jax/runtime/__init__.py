"""Configs, devices, processes and what a run stores."""
