"""For programs that use an MCP SDK: a guarded client, and a lifecycle's tools on a server."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lameduck.core.mcp.reader import read_answer
    from lameduck.mcp.client import GuardedClient
    from lameduck.mcp.client_answers import ToolError
    from lameduck.mcp.mounting import mount

__all__ = ["GuardedClient", "ToolError", "mount", "read_answer"]

# Each name is imported when it is first used.
_HOMES = {
    "GuardedClient": "mcp.client",
    "ToolError": "mcp.client_answers",
    "mount": "mcp.mounting",
    "read_answer": "core.mcp.reader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lameduck.mcp' has no attribute {name!r}")
        return getattr(import_module(f"lameduck.{_HOMES[name]}"), name)
