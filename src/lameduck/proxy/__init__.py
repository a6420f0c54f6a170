"""The MCP proxy. `tool_call` follows one call from top to bottom."""
