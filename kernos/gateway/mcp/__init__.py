"""`kernos mcp`: the MCP gateway, which stands between a client and its servers. It needs the `mcp` extra."""
