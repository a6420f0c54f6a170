"""A client of the official SDK, 1.x or 2.x, or of FastMCP, known only by its methods."""

import inspect
from typing import Any

from lameduck.core.mcp.answers import Json
from lameduck.wire import frames
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Listing, list_tools
from lameduck.wire.upstream import ServerError


class Sdk:
    def __init__(self, client: Any) -> None:
        # A client caches its listings for as long as the server allows. Its session does not.
        self._session = getattr(client, "session", client)
        call: Any = getattr(client, "call_tool_mcp", None) or getattr(client, "call_tool", None)
        if call is None or not hasattr(self._session, "list_tools"):
            raise TypeError(f"This is not an MCP Client or ClientSession: {client!r:.80}")
        self._call = call
        self._takes_meta = "meta" in inspect.signature(call).parameters
        self._calls = 0

    @property
    def busy(self) -> bool:
        return self._calls > 0

    async def list_tools(self) -> Listing:
        return await list_tools(self._page, {})

    async def _page(self, _method: str, params: Json) -> Frame:
        try:
            page = await self._session.list_tools(**self._paging(params))
        except Exception as error:
            why = str(error) or type(error).__name__
            raise ServerError(f"the server did not list its tools: {why}") from error
        return frames.result(0, as_json(page))

    def _paging(self, params: Json) -> Json:
        if not params or "params" not in inspect.signature(self._session.list_tools).parameters:
            return params
        from mcp.types import PaginatedRequestParams

        return {"params": PaginatedRequestParams(**params)}

    async def call(self, tool: str, arguments: Json, meta: Json) -> Any:
        self._calls += 1
        try:
            return await self._call(tool, arguments, **({"meta": meta} if self._takes_meta else {}))
        finally:
            self._calls -= 1


def as_json(model: Any, without: str = "") -> Json:
    """A model of the SDK as it came over the wire."""
    found: Json = model.model_dump(by_alias=True, exclude_unset=True, exclude=set(without.split()))
    return found
