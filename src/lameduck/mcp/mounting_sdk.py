"""Mounting on the official SDK's server."""

from contextlib import suppress
from typing import Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.lowlevel import NotificationOptions
from mcp.server.subscriptions import ToolsListChanged
from mcp.types import CallToolResult, Tool

from lameduck.drafts.provider import Provider
from lameduck.mcp.mounted import Mounted
from lameduck.mcp.mounted_others import Origin, OtherTools
from lameduck.mcp.mounting_changes import ListChanges


def extend(server: Any, life: Provider, mounted: Mounted) -> None:
    """Its registered tools cannot vary with the store, so its two public methods are wrapped.

    They are innermost, so all the server's middleware and interceptors apply to these tools too.
    """
    list_others, call_others, registry = server.list_tools, server.call_tool, server._tool_manager
    others = OtherTools(life, mounted, lambda: [tool.name for tool in registry.list_tools()])

    async def list_tools() -> list[Tool]:
        token = get_access_token()
        theirs = await others.listing(await list_others(), token)
        mine = [Tool.model_validate(tool) for tool in await mounted.listing(token)]
        return list({tool.name: tool for tool in (*theirs, *mine)}.values())

    async def call_tool(name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        async def exists() -> bool:
            return registry.get_tool(name) is not None

        if mounted.may_have(name) and (
            result := await mounted.call(name, arguments, *_origin(context))
        ):
            return CallToolResult.model_validate(result)
        return await others.call(
            name,
            lambda: call_others(name, arguments, context),
            exists=exists,
            origin=lambda: _origin(context),
            as_result=CallToolResult.model_validate,
        )

    server.list_tools, server.call_tool = list_tools, call_tool
    changes = ListChanges(
        mounted, others, lambda: server._subscriptions.publish(ToolsListChanged())
    )
    changes.attach(server._lowlevel_server)
    _advertise_changes(server._lowlevel_server)


def _origin(context: Any) -> Origin:
    meta = request = None
    with suppress(AttributeError, ValueError):  # Called by the application itself.
        meta, request = context.request_context.meta, context.request_context.request
    return meta, request, get_access_token()


def _advertise_changes(server: Any) -> None:
    """A client of the handshake era heeds the notification only if ``listChanged`` is set."""
    create = server.create_initialization_options

    def options(notification_options: Any = None, *args: Any, **kwargs: Any) -> Any:
        return create(
            notification_options or NotificationOptions(tools_changed=True), *args, **kwargs
        )

    server.create_initialization_options = options
