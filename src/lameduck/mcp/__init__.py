"""For programs that use an MCP SDK: a guarded client, and a lifecycle's tools on a server."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lameduck.mcp.client import GuardedClient
    from lameduck.mcp.client_answers import ToolError
    from lameduck.mcp.mounting import mount

__all__ = ["GuardedClient", "ToolError", "mount"]

# Each name is imported when it is first used.
_HOMES = {"GuardedClient": "client", "ToolError": "client_answers", "mount": "mounting"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lameduck.mcp' has no attribute {name!r}")
        return getattr(import_module(f"lameduck.mcp.{_HOMES[name]}"), name)
