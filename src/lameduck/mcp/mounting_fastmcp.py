"""Mounting on FastMCP, as a provider, so that its middleware and namespaces apply."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastmcp.exceptions import NotFoundError
from fastmcp.server.dependencies import get_access_token, get_context, get_http_request
from fastmcp.server.providers import Provider
from fastmcp.tools import Tool, ToolResult
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import PrivateAttr

from lameduck.mcp.mounted import Mounted


class LifecycleTool(Tool):
    _mounted: Mounted = PrivateAttr()
    _own_name: str = PrivateAttr()
    """A namespace renames a copy of the tool."""

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        meta = request = None
        with suppress(RuntimeError):  # Not over HTTP.
            request = get_http_request()
        if context := get_context().request_context:
            meta = context.meta
        token = get_access_token()
        result = await self._mounted.call(self._own_name, arguments, meta, request, token)
        if result is None:
            raise NotFoundError(f"Unknown tool: {self.name!r}")
        return ToolResult.from_mcp_result(CallToolResult.model_validate(result))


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
