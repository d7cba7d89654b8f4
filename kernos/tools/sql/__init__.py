"""Tools that take SQL."""
