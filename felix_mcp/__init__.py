"""MCP tools, as thin calls on the client."""
