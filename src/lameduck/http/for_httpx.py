"""httpx and httpx2, through their event hooks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from lameduck.core.raised import is_cancellation
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects import blocking
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.errors import Refused
from lameduck.http import unread
from lameduck.http.attachment import Attachment, part_of
from lameduck.http.httpx_resends import Resends
from lameduck.http.httpx_tap import tap
from lameduck.http.refusals import also
from lameduck.runs.http.replies import Reply
from lameduck.runs.http.request import HeldBack

_EXCHANGE, _STAND_IN = "lameduck", "lameduck_stand_in"
_SDK_ERRORS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    429: "RateLimitError",
}


def library_of(client: object) -> ModuleType | None:
    """httpx or httpx2, if it is a client of either."""
    libraries = (sys.modules[name] for name in ("httpx", "httpx2") if name in sys.modules)
    return next((it for it in libraries if isinstance(client, it.Client | it.AsyncClient)), None)


def attach(client: Any, library: ModuleType, link: Attachment) -> None:
    sync = isinstance(client, library.Client)

    def before(request: Any) -> Flow[None]:
        describe = partial(_describe, request, library)
        exchange = link.begin(request.method, request.url.netloc.decode(), describe)
        disguise = link.disguise or partial(_disguise, request, library)
        try:
            yield from exchange.admit(disguise)
        except Refused as refused:
            has_sdk = link.disguise or _sdk_behind(request)
            if has_sdk or not (response := unread.stand_in(refused, exchange)):
                raise
            # It is the transport that returns it, and that may have been replaced since.
            _watch_failures(client._transport_for_url(request.url), library, sync=sync)
            request.extensions[_STAND_IN] = response
            return
        request.extensions[_EXCHANGE] = exchange
        Resends.watch(request, exchange, disguise, sync=sync)

    def on_request(request: Any) -> None:
        blocking.drive(before(request))

    def on_response(response: Any) -> None:
        if exchange := response.request.extensions.pop(_EXCHANGE, None):
            tap(response, exchange, library).start()

    async def on_async_request(request: Any) -> None:
        await async_driver()(before(request))

    async def on_async_response(response: Any) -> None:
        if exchange := response.request.extensions.pop(_EXCHANGE, None):
            await tap(response, exchange, library).astart()

    hooks = client.event_hooks
    # Nearest to the wire: the user's hooks may change a request, or raise on a response.
    client.event_hooks = {
        "request": [*hooks["request"], on_request if sync else on_async_request],
        "response": [on_response if sync else on_async_response, *hooks["response"]],
    }
    for transport in filter(None, (client._transport, *client._mounts.values())):
        _watch_failures(transport, library, sync=sync)


def _watch_failures(transport: Any, library: ModuleType, *, sync: bool) -> None:
    method = "handle_request" if sync else "handle_async_request"
    send = getattr(transport, method)
    if getattr(send, "watches_failures", False):  # Clients may share a transport.
        return
    # Only the library's own: another may have sent the request before it failed to connect.
    plain = type(transport) in (library.HTTPTransport, library.AsyncHTTPTransport)
    unconnected = (library.ConnectError, library.ConnectTimeout, library.PoolTimeout)

    def never_left(request: Any, error: BaseException) -> bool:
        if isinstance(error, unconnected):
            return plain or Resends.saw_none_leave(request)
        return plain and is_cancellation(error) and Resends.still_waits(request)

    @contextmanager
    def watching(request: Any) -> Iterator[None]:
        try:
            if plain or _STAND_IN in request.extensions:
                yield
            else:
                with Resends.on_the_socket(request):
                    yield
        except BaseException as error:
            if exchange := request.extensions.pop(_EXCHANGE, None):
                if isinstance(error, HeldBack):
                    raise Resends.held_back(request, error) from None
                if never_left(request, error):
                    exchange.unsent(error)
                else:
                    exchange.lost()
            raise

    def handle(request: Any) -> Any:
        with watching(request):
            return request.extensions.pop(_STAND_IN, None) or send(request)

    async def handle_async(request: Any) -> Any:
        with watching(request):
            return request.extensions.pop(_STAND_IN, None) or await send(request)

    wrapper: Any = handle if sync else handle_async
    wrapper.watches_failures = True
    setattr(transport, method, wrapper)


def _describe(request: Any, library: ModuleType) -> HttpRequest:
    try:
        body = request.content
    except library.RequestNotRead:
        body = None
    parts = [
        part_of(field.name, field.filename, field.file)
        if hasattr(field, "file")
        else part_of(field.name, None, field.value)
        for field in (getattr(request.stream, "fields", ()) if body is None else ())
    ]
    headers = request.headers.multi_items()
    return HttpRequest(request.method, str(request.url), headers, body, parts)


def _disguise(request: Any, library: ModuleType, refused: Refused, reply: Reply) -> Refused:
    sdk = _sdk_behind(request)
    if reply.status is None:
        if sdk:
            return also(refused, sdk.APIConnectionError(request=request))
        return also(refused, library.TransportError(str(refused), request=request))
    response = library.Response(
        reply.status, headers=reply.headers, content=reply.body, request=request
    )
    if sdk is None:
        native = library.HTTPStatusError(str(refused), request=request, response=response)
        return also(refused, native)
    try:
        body = response.json()
    except ValueError:
        body = response.text
    if sdk.__name__ == "openai" and isinstance(body, dict):
        body = body.get("error", body)
    name = "InternalServerError" if reply.status >= 500 else _SDK_ERRORS.get(reply.status)
    kind = getattr(sdk, name or "APIStatusError")
    return also(refused, kind(str(refused), response=response, body=body))


def _sdk_behind(request: Any) -> ModuleType | None:
    """An SDK may take a foreign error for a lost connection and retry, but passes on its own."""
    agent = request.headers.get("user-agent", "")
    for name, marks in (("anthropic", ["Anthropic"]), ("openai", ["OpenAI", "Agents/Python"])):
        if any(mark in agent for mark in marks):
            return sys.modules.get(name)
    return None
