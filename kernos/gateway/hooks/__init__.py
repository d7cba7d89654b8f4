"""Gating a coding agent through its hooks. `client` runs for each tool call, and asks a `server` that stays warm."""
