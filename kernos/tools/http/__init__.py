"""Tools that take a URL."""
