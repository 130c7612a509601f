"""Sets a repository up for an MCP host, and takes that back."""
