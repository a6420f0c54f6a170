"""requests, around whichever adapter the session picks for a URL."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

from lameduck.core.responses.events import EventWatch
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.http import unread
from lameduck.http.attachment import LARGEST_ERROR, Attachment, conclude, interrupted
from lameduck.http.refusals import also
from lameduck.http.requests_resends import never_resending, retries, watching
from lameduck.http.urllib3_tries import confirming
from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import NO_EFFECT, GuardedRequest, HeldBack

_LARGEST_HIDDEN_REFUSAL = 2048


def attach(session: Any, link: Attachment) -> None:
    pick = session.get_adapter
    session.get_adapter = lambda url: _Guarded(pick(url), link)


class _Guarded:
    def __init__(self, adapter: Any, link: Attachment) -> None:
        vars(self).update(_adapter=adapter, _link=link)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._adapter, name, value)

    def send(self, request: Any, stream: bool = False, **options: Any) -> Any:
        host = urlsplit(request.url).netloc.rpartition("@")[2]
        exchange = self._link.begin(request.method, host, partial(_describe, request))
        disguise = self._link.disguise or partial(_disguise, request)
        try:
            drive(exchange.admit(disguise))
        except Refused as refused:
            return self._turn_away(request, exchange, refused)
        try:
            return self._send(request, exchange, disguise, stream=stream, **options)
        except HeldBack as late:
            stopped = exchange.held_back(late, disguise)
        return self._turn_away(request, exchange, stopped)

    def _turn_away(self, request: Any, exchange: GuardedRequest, refused: Refused) -> Any:
        if self._link.disguise:
            raise refused
        response = _for_stripe(request, refused)
        if response is None:
            response = unread.stand_in(refused, exchange, own_reads=1)
        if response is None:
            raise refused
        response.connection = self
        return response

    def _send(
        self,
        request: Any,
        exchange: GuardedRequest,
        disguise: Disguise,
        *,
        stream: bool,
        **options: Any,
    ) -> Any:
        adapter, careful = self._adapter, retries(self._adapter) and not exchange.may_be_resent
        try:
            sender = never_resending(adapter) if careful else adapter
            with watching(adapter, request, exchange, disguise), confirming(exchange):
                response = sender.send(request, stream=stream, **options)
            body = _peek(response) if stream else response.content or b""
        except HeldBack:
            raise
        except BaseException as error:
            if isinstance(error, OSError) and _never_connected(adapter, error, careful=careful):
                exchange.unsent(error)
            else:
                exchange.lost()
            raise
        response.connection = self  # An auth handler sends its answer to a challenge through this.
        # urllib3 retries beneath the adapter, and a try that it gave up on may have landed.
        tries = getattr(getattr(response.raw, "retries", None), "history", ())
        if not careful and any(earlier.status not in NO_EFFECT for earlier in tries):
            exchange.repeated()
        # The raw headers keep repeated fields apart.
        pairs = getattr(response.raw, "headers", None) or response.headers
        drive(conclude(exchange, response.status_code, pairs, response.headers, body))
        if not stream:
            unread.watch(response, exchange, own_reads=1)
        _follow(response, exchange, None if stream else body)
        return response


def _for_stripe(request: Any, refused: Refused) -> Any:
    """Stripe takes whatever its session raises for a lost connection, so it gets a response."""
    response = getattr(refused, "response", None)
    if response is None or not str(request.headers.get("user-agent")).startswith("Stripe/"):
        return None
    response.headers.refused = refused
    return response


def _never_connected(adapter: Any, error: OSError, *, careful: bool) -> bool:
    """An adapter that retries may have sent the request before it failed so."""
    from requests.adapters import HTTPAdapter
    from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

    reason = getattr(error.args[0], "reason", None) if error.args else None
    once = type(adapter) is HTTPAdapter and (careful or not retries(adapter))
    return once and isinstance(reason, ConnectTimeoutError | NewConnectionError)


def _disguise(request: Any, refused: Refused, reply: Reply) -> Refused:
    import requests

    if reply.status is None:
        return also(refused, requests.ConnectionError(request=request))
    response = requests.Response()
    response.status_code, response.raw = reply.status, BytesIO(reply.body)
    response.url, response.request = request.url, request
    response.headers.update(reply.headers)
    return also(refused, requests.HTTPError(response=response))


def _follow(response: Any, exchange: GuardedRequest, whole: bytes | None) -> None:
    """Look for an error among a response's events, and for a break in a streamed body."""
    has_events = response.status_code < 400 and "event-stream" in response.headers.get(
        "content-type", ""
    )
    events = EventWatch() if has_events else None

    def look(chunk: bytes) -> None:
        nonlocal events
        if events and (event := events.feed(chunk)):
            events = None
            drive(interrupted(exchange, response.headers, event))

    def stream(*args: Any, **options: Any) -> Iterator[bytes]:
        try:
            for chunk in chunks(*args, **options):
                look(chunk)
                yield chunk
        except Exception:
            exchange.lost()
            raise

    if whole is not None:
        look(whole)
    elif (has_events or exchange.watched) and hasattr(response.raw, "stream"):
        chunks, response.raw.stream = response.raw.stream, stream


def _describe(request: Any) -> HttpRequest:
    body = request.body.encode(errors="replace") if isinstance(request.body, str) else request.body
    headers = [(str(name), str(value)) for name, value in request.headers.items()]
    return HttpRequest(
        request.method, request.url, headers, body if isinstance(body, bytes) else None
    )


def _peek(response: Any) -> bytes:
    """The body of a streamed error or of a short JSON success, which is put back as it came."""
    from requests import ConnectionError
    from urllib3 import HTTPResponse
    from urllib3.exceptions import DecodeError, HTTPError

    raw = response.raw
    if not isinstance(raw, HTTPResponse):
        return b""
    is_json = "json" in response.headers.get("content-type", "")
    largest = _LARGEST_HIDDEN_REFUSAL * is_json if response.status_code < 400 else LARGEST_ERROR
    if not 0 < (raw.length_remaining or 0) <= largest:
        return b""
    raw.enforce_content_length = False  # the copy reports a short body to whoever reads it
    try:
        packed = b"".join(iter(partial(raw.read, LARGEST_ERROR, False), b""))
    except HTTPError as error:
        raise ConnectionError(error, request=response.request) from error

    def copy(**options: Any) -> HTTPResponse:
        return HTTPResponse(BytesIO(packed), raw.headers, raw.status, reason=raw.reason, **options)

    response.raw = copy(
        preload_content=False,
        decode_content=raw.decode_content,
        original_response=raw._original_response,
    )
    try:
        return copy(enforce_content_length=False).data or b""
    except DecodeError:
        return b""
