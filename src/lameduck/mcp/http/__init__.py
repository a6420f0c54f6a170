"""MCP over Streamable HTTP. Needs the `http` extra."""
