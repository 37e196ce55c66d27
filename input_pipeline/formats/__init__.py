"""File formats that several datasets have in common."""
