"""A stdio client's first frame, which says who it is. Nothing goes on until it has been read."""

import asyncio
from collections.abc import Callable

from lameduck.core.mcp.answers import Json
from lameduck.wire import frames

_LARGEST = 2**16


class Greeting:
    def __init__(self) -> None:
        self.came = asyncio.Event()
        self._held = bytearray()
        self._feed: Callable[[bytes], None] | None = None

    def feed(self, chunk: bytes) -> None:
        if self._feed:
            self._feed(chunk)
            return
        self._held += chunk
        if b"\n" in chunk or len(self._held) > _LARGEST:
            self.came.set()

    def message(self) -> Json:
        read = frames.read(bytes(self._held[:_LARGEST]).partition(b"\n")[0])
        return read.message if isinstance(read, frames.Frame) else {}

    def pass_on(self, feed: Callable[[bytes], None]) -> None:
        self._feed = feed
        feed(bytes(self._held))
        self._held.clear()
