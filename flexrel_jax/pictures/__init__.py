"""Drawing results for people to look at."""
