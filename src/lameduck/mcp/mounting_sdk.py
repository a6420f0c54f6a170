"""Mounting on the official SDK's server."""

from contextlib import suppress
from typing import Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.types import CallToolResult, Tool

from lameduck.mcp.mounted import Mounted


def extend(server: Any, mounted: Mounted) -> None:
    """Its registered tools cannot vary with the store, so its two public methods are wrapped.

    They are innermost, so all the server's middleware and interceptors apply to these tools too.
    """
    list_others, call_others = server.list_tools, server.call_tool

    async def list_tools() -> list[Tool]:
        mine = [Tool.model_validate(tool) for tool in await mounted.listing(get_access_token())]
        return list({tool.name: tool for tool in (*await list_others(), *mine)}.values())

    async def call_tool(name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        meta = request = None
        with suppress(AttributeError, ValueError):  # Called by the application itself.
            meta, request = context.request_context.meta, context.request_context.request
        result = await mounted.call(name, arguments, meta, request, get_access_token())
        if result is None:
            return await call_others(name, arguments, context)
        return CallToolResult.model_validate(result)

    server.list_tools, server.call_tool = list_tools, call_tool
