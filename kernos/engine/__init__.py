"""Where Rego runs, and what is sent to it."""
