"""Signing in to a remote server with OAuth. Only `sdk.py` imports the MCP SDK."""
