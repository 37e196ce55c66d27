"""General helpers that every layer may use."""
