"""Tools that take a path, and the files that none of them may reach."""
