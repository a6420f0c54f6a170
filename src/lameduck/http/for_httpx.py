"""httpx and httpx2, through their event hooks."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

from lameduck.core.responses.requests import HttpRequest
from lameduck.effects import blocking
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.http.attachment import LARGEST_ERROR, Attachment, admit, conclude
from lameduck.runs.http.request import GuardedRequest

_EXCHANGE = "lameduck"
_LARGEST_PACKED_SUCCESS = 2048
"""A refusal inside a success is short, so a longer compressed body is not unpacked twice."""


def attach(client: Any, library: ModuleType, link: Attachment) -> None:
    def before(request: Any) -> Flow[None]:
        describe = partial(_describe, request, library)
        exchange = link.begin(request.method, request.url.netloc.decode(), describe)
        request.extensions[_EXCHANGE] = exchange
        return admit(exchange, describe)

    def tap(response: Any) -> "_Tap":
        made: _Tap = _tap_type(library)(
            response, response.request.extensions.pop(_EXCHANGE), library
        )
        return made

    def on_request(request: Any) -> None:
        blocking.drive(before(request))

    def on_response(response: Any) -> None:
        if _EXCHANGE in response.request.extensions:
            tap(response).start()

    async def on_async_request(request: Any) -> None:
        await async_driver()(before(request))

    async def on_async_response(response: Any) -> None:
        if _EXCHANGE in response.request.extensions:
            await tap(response).astart()

    sync, hooks = isinstance(client, library.Client), client.event_hooks
    # Nearest to the wire: the user's hooks may change a request, or raise on a response.
    client.event_hooks = {
        "request": [*hooks["request"], on_request if sync else on_async_request],
        "response": [on_response if sync else on_async_response, *hooks["response"]],
    }
    for transport in (client._transport, *client._mounts.values()):
        _watch_connecting(transport, library)


def _watch_connecting(transport: Any, library: ModuleType) -> None:
    """Only the library's own transports: another may have sent the request before it failed so."""
    kind = type(transport)

    @contextmanager
    def watching(request: Any) -> Iterator[None]:
        try:
            yield
        except (library.ConnectError, library.ConnectTimeout, library.PoolTimeout) as error:
            if exchange := request.extensions.pop(_EXCHANGE, None):
                exchange.unsent(error)
            raise

    def handle(request: Any) -> Any:
        with watching(request):
            return kind.handle_request(transport, request)

    async def handle_async(request: Any) -> Any:
        with watching(request):
            return await kind.handle_async_request(transport, request)

    if kind is library.HTTPTransport:
        transport.handle_request = handle
    elif kind is library.AsyncHTTPTransport:
        transport.handle_async_request = handle_async


def _describe(request: Any, library: ModuleType) -> HttpRequest:
    try:
        body = request.content
    except library.RequestNotRead:
        body = None
    return HttpRequest(request.method, str(request.url), request.headers.multi_items(), body)


@cache
def _tap_type(library: ModuleType) -> type:
    return type("Tap", (_Tap, library.SyncByteStream, library.AsyncByteStream), {})


class _Tap:
    """Stands in for a response's stream, and passes every byte of it on.

    An error's body is looked at first, since an SDK decides on a retry without reading it. A
    success is looked at as its caller reads it, and only if it is JSON.
    """

    def __init__(self, response: Any, exchange: GuardedRequest, library: ModuleType) -> None:
        self._response, self._exchange, self._library = response, exchange, library
        self._stream, self._pairs = response.stream, response.headers.raw
        self._seen: list[bytes] = []
        self._size = 0
        self._ahead: list[bytes] = []
        self._rest: Any = None
        self._failure: Exception | None = None
        self._type = self._packing = b""
        sized = False
        for name, value in self._pairs:
            lower = name.lower()
            if lower == b"content-type":
                self._type = value.lower()
            elif lower == b"content-encoding":
                self._packing = value
            elif lower == b"content-length":
                sized = True
        failed, streaming = response.status_code >= 400, not response.is_stream_consumed
        endless = not sized and (b"stream" in self._type or b"ndjson" in self._type)
        self._peeks = streaming and failed and not endless
        self._follows = streaming and not failed and b"json" in self._type and not endless
        if self._peeks or self._follows:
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
        status, headers = response.status_code, response.headers
        return conclude(self._exchange, status, self._pairs, headers, body)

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
        for chunk in self._rest or self._stream:
            self._keep(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._replay():
            yield chunk
        async for chunk in self._rest or self._stream:
            self._keep(chunk)
            yield chunk

    def close(self) -> None:
        self._stream.close()
        if self._follows:
            blocking.drive(self._conclude())

    async def aclose(self) -> None:
        await self._stream.aclose()
        if self._follows:
            await async_driver()(self._conclude())
