"""The page of `flexrel serve`, and its routes."""
