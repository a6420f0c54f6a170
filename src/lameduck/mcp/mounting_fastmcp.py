"""Mounting on FastMCP, as a provider, so that its middleware and namespaces apply."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fastmcp.exceptions import NotFoundError
from fastmcp.server.dependencies import get_access_token, get_context, get_http_request
from fastmcp.server.providers import Provider
from fastmcp.tools import Tool, ToolResult
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import PrivateAttr

from lameduck.drafts import provider
from lameduck.mcp.mounted import Mounted
from lameduck.mcp.mounted_others import Origin, OtherTools
from lameduck.mcp.mounting_changes import ListChanges


def extend_fastmcp(server: Any, life: provider.Provider, mounted: Mounted) -> None:
    """Its middleware ends by calling these two methods again. The gate stands in that last call."""
    list_others, call_others = server.list_tools, server.call_tool

    def names() -> list[str]:
        """Those of its other providers are learned from a listing."""
        return [
            one.name for one in server.local_provider._components.values() if isinstance(one, Tool)
        ]

    async def list_tools(*, run_middleware: bool = True) -> Sequence[Tool]:
        tools: Sequence[Tool] = await list_others(run_middleware=run_middleware)
        if run_middleware:
            return tools
        theirs = [tool for tool in tools if not isinstance(tool, LifecycleTool)]
        mine = [tool for tool in tools if isinstance(tool, LifecycleTool)]
        return [*await others.listing(theirs, get_access_token()), *mine]

    async def call_tool(name: str, *args: Any, run_middleware: bool = True, **kwargs: Any) -> Any:
        async def exists() -> bool:
            return not isinstance(await server.get_tool(name), LifecycleTool | None)

        run = partial(call_others, name, *args, run_middleware=run_middleware, **kwargs)
        if run_middleware:
            return await run()
        return await others.call(name, run, exists=exists, origin=_origin, as_result=_as_result)

    others = OtherTools(life, mounted, names)
    server.add_provider(LifecycleProvider(mounted))
    server.list_tools, server.call_tool = list_tools, call_tool
    ListChanges(mounted, others, server.notify_tools_changed).attach(server._mcp_server)


def _origin() -> Origin:
    meta = request = None
    with suppress(RuntimeError):  # Not over HTTP.
        request = get_http_request()
    with suppress(RuntimeError):  # Called by the application itself.
        if context := get_context().request_context:
            meta = context.meta
    return meta, request, get_access_token()


def _as_result(result: dict[str, Any]) -> ToolResult:
    return ToolResult.from_mcp_result(CallToolResult.model_validate(result))


class LifecycleTool(Tool):
    _mounted: Mounted = PrivateAttr()
    _own_name: str = PrivateAttr()
    """A namespace renames a copy of the tool."""

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        result = await self._mounted.call(self._own_name, arguments, *_origin())
        if result is None:
            raise NotFoundError(f"Unknown tool: {self.name!r}")
        return _as_result(result)


class LifecycleProvider(Provider):
    def __init__(self, mounted: Mounted) -> None:
        super().__init__()
        self._mounted = mounted

    async def _list_tools(self) -> Sequence[Tool]:
        return [self._tool(listed) for listed in await self._mounted.listing(get_access_token())]

    async def _get_tool(self, name: str, version: object = None) -> Tool | None:
        listed = await self._mounted.find(name)
        return self._tool(listed) if listed else None

    def _tool(self, listed: dict[str, Any]) -> Tool:
        tool = LifecycleTool(
            name=listed["name"],
            description=listed["description"],
            parameters=listed["inputSchema"],
            annotations=ToolAnnotations.model_validate(listed["annotations"]),
            meta=listed["_meta"],
        )
        tool._mounted, tool._own_name = self._mounted, tool.name
        return tool
