"""Other people's published models, each in one place."""
