"""The doors onto the kernel: the HTTP service, its console and the MCP proxy."""
