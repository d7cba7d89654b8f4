"""The policy author's tools: scaffolding, tests, explanations and replay. Nothing here is enforced or recorded."""
