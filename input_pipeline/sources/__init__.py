"""One reader for each dataset format, all yielding the same record."""
