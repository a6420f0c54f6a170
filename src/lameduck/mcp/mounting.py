"""A lifecycle's tools on an MCP server."""

import sys
from typing import Any

from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import Owner, Toolset
from lameduck.mcp.mounted import Mounted


def mount(server: Any, life: Provider, *, owner: Owner | None = None) -> None:
    """Serve a lifecycle's contracts as tools of the official SDK's ``MCPServer``, or of FastMCP.

    A draft belongs to the subject of the request's access token, or else to its client. Over HTTP a
    call with no token is refused. ``owner`` replaces that rule: it gets the HTTP request, or None.
    """
    mounted = Mounted(Toolset(life), owner)
    if _is(server, "fastmcp", "FastMCP"):
        from lameduck.mcp.mounting_fastmcp import LifecycleProvider

        server.add_provider(LifecycleProvider(mounted))
    elif _is(server, "mcp.server.mcpserver", "MCPServer"):
        from lameduck.mcp.mounting_sdk import extend

        extend(server, mounted)
    else:
        raise TypeError(
            f"mount takes the MCPServer of mcp 2.4 or newer, or a FastMCP, not {server!r:.80}"
        )


def _is(server: object, module: str, kind: str) -> bool:
    return isinstance(server, getattr(sys.modules.get(module), kind, ()))
