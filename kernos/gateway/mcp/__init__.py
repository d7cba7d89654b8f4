"""`kernos mcp`: a proxy that stands between an MCP client and its server. It needs the `mcp` extra."""
