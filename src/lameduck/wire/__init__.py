"""MCP's frames, eras and transports, with no judgement."""
