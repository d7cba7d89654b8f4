"""Remits: their claims, the krt1 token and the keys that sign it."""
