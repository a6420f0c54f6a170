"""Connects to a server of either era, lists its tools and leaves."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Listing, list_tools
from lameduck.wire.supervisor import connect
from lameduck.wire.upstream import Address, Command, Listener, ServerError, Upstream

_CLIENT = {"name": "lameduck", "version": "1"}
_MODERN = {"_meta": {eras.VERSION: eras.MODERN, eras.CAPABILITIES: {}, eras.CLIENT: _CLIENT}}


class _Visitor(Listener):
    """A client that offers nothing, and says so to a server that asks."""

    upstream: Upstream

    def received(self, frame: Frame) -> None:
        method, request_id = frame.message.get("method"), frame.message.get("id")
        if method == "ping" and request_id is not None:
            self.upstream.send(frames.result(request_id, {}))
        elif method and request_id is not None:
            self.upstream.send(frames.error(request_id, frames.METHOD_NOT_FOUND, "Not offered"))


async def survey(target: Command | Address, *, timeout: float = 120) -> Listing:
    """The server's tools. The time allows for a launcher that first downloads it."""
    try:
        async with asyncio.timeout(timeout), _connected(target) as upstream:
            envelope, greeting = await _greet(upstream)
            try:
                listing = await list_tools(upstream.ask, envelope)
                if listing.pages > 1:
                    return listing.confirmed_by(await list_tools(upstream.ask, envelope))
                return listing
            except ServerError:
                if upstream.ending or "tools" in member(greeting, "capabilities"):
                    raise
                return Listing({}, pages=1, reading=None)
    except TimeoutError:
        raise ServerError(f"the server did not list its tools in {timeout:g} seconds") from None


@asynccontextmanager
async def _connected(target: Command | Address) -> AsyncIterator[Upstream]:
    visitor = _Visitor()
    visitor.upstream = connect(target, visitor)
    try:
        await visitor.upstream.open()
        yield visitor.upstream
    finally:
        await visitor.upstream.close()


async def _greet(upstream: Upstream) -> tuple[Json, Json]:
    """The handshake comes first, since old servers crash or hang on `server/discover`."""
    hello = {"protocolVersion": eras.LEGACY, "capabilities": {}, "clientInfo": _CLIENT}
    try:
        return {}, await _ask(upstream, "initialize", hello, then="notifications/initialized")
    except ServerError:
        with suppress(ServerError):
            return _MODERN, await _ask(upstream, "server/discover", _MODERN)
        raise


async def _ask(upstream: Upstream, method: str, params: Json, then: str | None = None) -> Json:
    answer = (await upstream.ask(method, params)).message
    if "result" not in answer:
        why = member(answer, "error").get("message")
        raise ServerError(f"the server refused to connect: {why}")
    if then:
        upstream.send(frames.notification(then))
    return member(answer, "result")
