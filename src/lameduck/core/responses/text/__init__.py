"""Errors that come as text: an MCP tool's, or the message of an SDK's exception."""

from lameduck.core.responses.text.read import read_text

__all__ = ["read_text"]
