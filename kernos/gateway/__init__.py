"""The Kernel's entry points: the HTTP service, its console and the MCP gateway."""
