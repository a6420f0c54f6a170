"""Reads the body of an httpx response without taking it from its caller."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from lameduck.core.responses.events import ErrorEvent, EventWatch
from lameduck.effects import blocking
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.http import unread
from lameduck.http.attachment import LARGEST_ERROR, conclude, interrupted
from lameduck.runs.http.request import GuardedRequest

_LARGEST_PACKED_SUCCESS = 2048
"""A refusal inside a success is short, so a longer compressed body is not unpacked twice."""


def tap(response: Any, exchange: GuardedRequest, library: ModuleType) -> "_Tap":
    made: _Tap = _tap_type(library)(response, exchange, library)
    return made


@cache
def _tap_type(library: ModuleType) -> type:
    return type("Tap", (_Tap, library.SyncByteStream, library.AsyncByteStream), {})


class _Tap:
    """Stands in for a response's stream, and passes every byte of it on.

    An error's body is looked at first, since an SDK decides on a retry without reading it. A
    success is looked at as its caller reads it, and only if it is JSON or events.
    """

    def __init__(self, response: Any, exchange: GuardedRequest, library: ModuleType) -> None:
        self._response, self._exchange, self._library = response, exchange, library
        self._stream, self._headers = response.stream, response.headers
        self._seen: list[bytes] = []
        self._size = 0
        self._ahead: list[bytes] = []
        self._rest: Any = None
        self._failure: Exception | None = None
        self._packing = kind = b""
        sized = False
        for name, value in self._headers.raw:
            lower = name.lower()
            if lower == b"content-type":
                kind = value.lower()
            elif lower == b"content-encoding":
                self._packing = value
            elif lower == b"content-length":
                sized = True
        failed, streaming = response.status_code >= 400, not response.is_stream_consumed
        endless = not sized and (b"stream" in kind or b"ndjson" in kind)
        self._peeks = streaming and failed and not endless
        self._follows = streaming and not failed and b"json" in kind and not endless
        has_events = b"event-stream" in kind and not failed and not self._packing
        self._events = EventWatch() if has_events else None
        exchange.left()
        if streaming and (self._peeks or self._follows or has_events or exchange.watched):
            response.stream = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _keep(self, chunk: bytes) -> bool:
        """Returns whether there is room for more."""
        self._size += len(chunk)
        if self._size <= LARGEST_ERROR:
            self._seen.append(chunk)
        return self._size <= LARGEST_ERROR

    def _body(self) -> bytes:
        if not (self._peeks or self._follows):
            return bytes(getattr(self._response, "_content", b""))
        raw = b"".join(self._seen) if self._size <= LARGEST_ERROR else b""
        if not self._packing:
            return raw
        if self._follows and self._size > _LARGEST_PACKED_SUCCESS:
            return b""
        try:
            headers = [(b"content-encoding", self._packing)]
            return bytes(self._library.Response(200, headers=headers, content=raw).content)
        except self._library.DecodingError:
            return b""

    def _conclude(self) -> Flow[None]:
        response, body = self._response, self._body()
        self._response, self._follows, self._seen = None, False, []
        headers = self._headers
        yield from conclude(self._exchange, response.status_code, headers.raw, headers, body)
        unread.watch(response, self._exchange)
        if self._events and body and (event := self._error_in(body)):  # A mock's, whole at once.
            yield from interrupted(self._exchange, headers, event)

    def _error_in(self, chunk: bytes) -> ErrorEvent | None:
        """Take note of one more part of the body."""
        if self._follows:
            self._keep(chunk)
        event = self._events.feed(chunk) if self._events else None
        if event:
            self._events = None
        return event

    def start(self) -> None:
        if self._peeks:
            self._rest = iter(self._stream)
            try:
                for chunk in self._rest:
                    self._ahead.append(chunk)
                    if not self._keep(chunk):
                        break
            except Exception as error:
                self._failure = error  # for whoever reads the body to meet
        if not self._follows:
            blocking.drive(self._conclude())

    async def astart(self) -> None:
        if self._peeks:
            self._rest = aiter(self._stream)
            try:
                async for chunk in self._rest:
                    self._ahead.append(chunk)
                    if not self._keep(chunk):
                        break
            except Exception as error:
                self._failure = error
        if not self._follows:
            await async_driver()(self._conclude())

    def _replay(self) -> Iterator[bytes]:
        yield from self._ahead
        if self._failure:
            raise self._failure

    def __iter__(self) -> Iterator[bytes]:
        yield from self._replay()
        with self._noting_a_break():
            for chunk in self._rest or self._stream:
                if event := self._error_in(chunk):
                    blocking.drive(interrupted(self._exchange, self._headers, event))
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._replay():
            yield chunk
        with self._noting_a_break():
            async for chunk in self._rest or self._stream:
                if event := self._error_in(chunk):
                    await async_driver()(interrupted(self._exchange, self._headers, event))
                yield chunk

    @contextmanager
    def _noting_a_break(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException:
            self._exchange.lost()
            raise

    def close(self) -> None:
        self._stream.close()
        if self._follows:
            blocking.drive(self._conclude())

    async def aclose(self) -> None:
        await self._stream.aclose()
        if self._follows:
            await async_driver()(self._conclude())
