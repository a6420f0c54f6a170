"""aiohttp, through a client middleware."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from inspect import signature
from types import MethodType, SimpleNamespace
from typing import Any

import aiohttp
from aiohttp.base_protocol import BaseProtocol
from multidict import CIMultiDict, CIMultiDictProxy

from lameduck.core.responses.events import EventWatch
from lameduck.core.responses.requests import HttpRequest, Part
from lameduck.effects.lazy import async_driver
from lameduck.errors import Refused
from lameduck.http.attachment import (
    LARGEST_ERROR,
    Attachment,
    conclude,
    interrupted,
    part_of,
    sending,
)
from lameduck.http.refusals import also
from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import GuardedRequest
from lameduck.runs.http.step_requests import RefusedRequest

_LARGEST_HIDDEN_REFUSAL = 2048
_FIELD_NAME = re.compile(r'; name\*?=("[^"]*"|[^;]*)')
_READS = frozenset({"read", "readany", "readchunk", "readexactly", "readline", "readuntil"})


def attach(session: Any, link: Attachment) -> None:
    if not link.claim(session):
        return
    send = session._request

    def request(*args: Any, middlewares: Any = None, **options: Any) -> Any:
        # Those of one request replace the session's. Ours is nearest to the wire either way.
        chain = tuple((session._middlewares if middlewares is None else middlewares) or ())
        if not any(isinstance(one, Middleware) for one in chain):
            chain += (Middleware(link, link.disguise),)
        return send(*args, middlewares=chain, **options)

    vars(session)["_request"] = request


class Middleware:
    """An SDK gives its own ``disguise``, and the ``method`` that its request amounts to."""

    def __init__(self, link: Attachment, disguise: Disguise | None, method: str = "") -> None:
        self._link, self._disguise, self._method = link, disguise, method

    async def __call__(self, request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
        host, method = request.url.host_port_subcomponent, self._method or request.method
        exchange = self._link.begin(method, host, partial(_describe, request))
        disguise = self._disguise or partial(_disguise, request)
        try:
            await async_driver()(exchange.admit(disguise))
        except Refused as refused:
            if self._disguise or exchange.unraised is None:
                raise
            return _stand_in(request, refused, exchange.unraised)
        departure = Departure(exchange)
        with sending(exchange, disguise, may_have_left=lambda: departure.has_left):
            response = await departure(request, send)
            try:
                body = await _peek(response, may_wait=method != "GET")
            except BaseException:
                response.close()
                raise
        headers, content = response.headers, response.content
        if content.exception() and response.status < 400:
            exchange.lost()
        await async_driver()(conclude(exchange, response.status, headers, headers, body))
        if refusal := exchange.unraised:
            refusal.was_read = content.at_eof
        has_events = response.status < 400 and response.content_type == "text/event-stream"
        if has_events or (exchange.watched and not content.is_eof()):
            response.content = _Followed(content, exchange, headers, has_events=has_events)
        return response


class Departure:
    """A middleware that sees a request get its connection, for which it may wait in a queue."""

    def __init__(self, exchange: GuardedRequest) -> None:
        self._exchange = exchange
        self.has_left = False

    async def __call__(self, request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
        write = request.send

        async def leave(connection: Any) -> Any:
            if self._exchange.target.writes:
                await async_driver()(self._exchange.confirm())
            self.has_left = True
            return await write(connection)

        request.send = leave
        try:
            return await send(request)
        finally:
            vars(request).pop("send", None)


async def _peek(response: Any, *, may_wait: bool) -> bytes:
    """The body of an error or of a short JSON success, which stays in the stream's buffer.

    JSON of no stated length may be an endless watch, so only its start is ever waited for.
    """
    content, length, kind = response.content, response.content_length, response.content_type
    failed = response.status >= 400
    endless = length is None and ("stream" in kind or "ndjson" in kind)
    largest = LARGEST_ERROR if failed else _LARGEST_HIDDEN_REFUSAL
    if endless or not (failed or "json" in kind) or (length or 0) > largest:
        return b""
    if not hasattr(content, "_buffer"):  # It has no body.
        return b""
    with suppress(aiohttp.ClientError):  # The stream keeps it for whoever reads the body.
        while not (content.is_eof() or content.exception() or content._size > largest):
            start = b"".join(content._buffer)
            promising = may_wait and (len(start) < 16 or b'"errors"' in start or b'"ok"' in start)
            if content._protocol._reading_paused or not (failed or length or promising):
                break
            await content._wait("peek")
    return b"".join(content._buffer) if content._size <= LARGEST_ERROR else b""


class _Followed:
    """Stands in for a response's stream, to see it break off or end in an error event."""

    def __init__(
        self, content: Any, exchange: GuardedRequest, headers: object, *, has_events: bool
    ) -> None:
        self._content, self._exchange, self._headers = content, exchange, headers
        self._events = EventWatch() if has_events else None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("iter_"):
            return MethodType(getattr(type(self._content), name), self)
        found = getattr(self._content, name)
        return partial(self._read, found) if name in _READS else found

    def __aiter__(self) -> Any:
        return type(self._content).__aiter__(self)

    async def _read(self, read: Any, *args: Any, **options: Any) -> Any:
        try:
            part = await read(*args, **options)
        except BaseException:
            self._exchange.lost()
            raise
        chunk = part[0] if isinstance(part, tuple) else part
        if self._events and (event := self._events.feed(chunk)):
            self._events = None
            await async_driver()(interrupted(self._exchange, self._headers, event))
        return part


def _describe(request: Any) -> HttpRequest:
    body = request.body._value if isinstance(request.body, aiohttp.BytesPayload) else None
    headers = list(request.headers.items())
    form = request.body if isinstance(request.body, aiohttp.MultipartWriter) else ()
    parts = [_part(payload) for payload, _, _ in form]
    return HttpRequest(request.method, str(request.url), headers, body and bytes(body), parts)


def _part(payload: Any) -> Part:
    name = _FIELD_NAME.search(payload.headers.get("content-disposition", ""))
    return part_of(name[1].strip('"') if name else "", payload.filename, payload._value)


def _disguise(request: Any, refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        return also(refused, aiohttp.ServerDisconnectedError())
    headers = CIMultiDictProxy(CIMultiDict(reply.headers))
    native = aiohttp.ClientResponseError(
        request.request_info, (), status=reply.status, headers=headers
    )
    vars(native)["body"] = reply.body
    return also(refused, native)


def _stand_in(request: Any, refused: Any, refusal: RefusedRequest) -> Any:
    """The response that a tool's fallback may go by, as in `unread.stand_in`."""

    def raise_for_status() -> None:
        raise refused

    unused = dict.fromkeys(["writer", "continue100", "timer"])
    arguments = {**unused, "traces": [], "loop": request.loop, "session": request.session}
    if "stream_writer" in signature(aiohttp.ClientResponse).parameters:
        arguments["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(
        request.method, request.original_url, request_info=request.request_info, **arguments
    )
    response.status, response.reason, response.version = refused.status, "Held", request.version
    response._headers, response._raw_headers = refused.headers, ()
    response.content = aiohttp.StreamReader(BaseProtocol(request.loop), 2**16, loop=request.loop)
    response.content.feed_data(refused.body)
    response.content.feed_eof()
    response.raise_for_status = raise_for_status
    refusal.proof, refusal.was_read = response.headers, response.content.at_eof
    return response
