"""A lifecycle's tools on an MCP server."""

import sys
from typing import Any

from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import Owner
from lameduck.mcp.mounted import Mounted


def mount(server: Any, life: Provider, *, owner: Owner | None = None) -> None:
    """Serve a lifecycle's contracts as tools of the official SDK's ``MCPServer``, or of FastMCP.

    Each of the server's own tools becomes a capability, under its name.
    A draft belongs to the subject of the request's access token, or else to its client. Over HTTP a
    call for one needs a token. ``owner`` replaces that rule: it gets the HTTP request, or None.
    """
    mounted = Mounted(life, owner)
    if _is(server, "fastmcp", "FastMCP"):
        from lameduck.mcp.mounting_fastmcp import extend_fastmcp

        extend_fastmcp(server, life, mounted)
    elif _is(server, "mcp.server.mcpserver", "MCPServer"):
        from lameduck.mcp.mounting_sdk import extend

        extend(server, life, mounted)
    else:
        raise TypeError(
            f"mount takes the MCPServer of mcp 2.4 or newer, or a FastMCP, not {server!r:.80}"
        )


def _is(server: object, module: str, kind: str) -> bool:
    return isinstance(server, getattr(sys.modules.get(module), kind, ()))
