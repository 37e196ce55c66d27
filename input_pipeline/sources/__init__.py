"""One reader per dataset format, all yielding the same record."""
