"""Telling a server's clients, in both eras, when its list of tools has changed."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from lameduck.mcp.mounted import Mounted
from lameduck.mcp.mounted_others import OtherTools

EVERY = 0.25
"""Seconds between looks at the list, while any client can be told."""


class ListChanges:
    """Middleware for the SDK's low-level server, on which FastMCP runs too.

    ``publish`` reaches the streams that listen. Clients of the handshake era are told one by one.
    """

    def __init__(
        self, mounted: Mounted, others: OtherTools, publish: Callable[[], Awaitable[None]]
    ) -> None:
        self._mounted, self._others, self._publish = mounted, others, publish
        self._connections: set[Any] = set()
        self._streams = 0
        self._task: asyncio.Task[None] | None = None

    def attach(self, server: Any) -> None:
        """As the server starts, the store also learns of the tools that came after the mount."""
        own_lifespan = server.lifespan

        @asynccontextmanager
        async def lifespan(started: Any) -> AsyncIterator[Any]:
            async with own_lifespan(started) as state:
                await self._others.digest()
                yield state

        server.lifespan = lifespan
        server.middleware.append(self)

    async def __call__(self, context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        if context.method == "subscriptions/listen":
            self._streams += 1
            try:
                await self._start()
                return await call_next(context)
            finally:
                self._streams -= 1
                self._stop_if_alone()
        connection = context.session._connection
        new = connection.initialize_accepted and connection not in self._connections
        if (
            new
            and connection.has_standalone_channel
            and context.protocol_version not in MODERN_PROTOCOL_VERSIONS
        ):
            self._connections.add(connection)
            connection.exit_stack.callback(self._leave, connection)
            await self._start()
        return await call_next(context)

    async def _digest(self) -> object:
        return await self._mounted.overview(None), await self._others.digest()

    async def _start(self) -> None:
        if self._task is None or self._task.done():
            seen = await self._digest()
            if self._task is None or self._task.done():
                # It outlives this request, and must not go on as that request's caller.
                self._task = asyncio.create_task(self._tell(seen), context=contextvars.Context())

    def _leave(self, connection: Any) -> None:
        self._connections.discard(connection)
        self._stop_if_alone()

    def _stop_if_alone(self) -> None:
        if self._task and not (self._connections or self._streams):
            self._task.cancel()
            self._task = None

    async def _tell(self, seen: object) -> None:
        while True:
            await asyncio.sleep(EVERY)
            if (now := await self._digest()) != seen:
                seen = now
                told = [one.send_tool_list_changed() for one in self._connections]
                await asyncio.gather(self._publish(), *told, return_exceptions=True)
