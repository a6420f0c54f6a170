"""requests, around whichever adapter the session picks for a URL."""

from functools import partial
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.http.attachment import LARGEST_ERROR, Attachment, admit, conclude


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
        describe = partial(_describe, request)
        host = urlsplit(request.url).netloc.rpartition("@")[2]
        exchange = self._link.begin(request.method, host, describe)
        drive(admit(exchange, describe))
        try:
            response = self._adapter.send(request, stream=stream, **options)
        except OSError as error:
            if _never_connected(self._adapter, error):
                exchange.unsent(error)
            raise
        # urllib3 retries beneath the adapter, and a try that it gave up on may have landed.
        tries = getattr(getattr(response.raw, "retries", None), "history", ())
        if any(earlier.status != 429 for earlier in tries):
            exchange.repeated()
        body = _peek(response) if stream else response.content or b""
        # The raw headers keep repeated fields apart.
        pairs = getattr(response.raw, "headers", None) or response.headers
        drive(conclude(exchange, response.status_code, pairs, response.headers, body))
        return response


def _never_connected(adapter: Any, error: OSError) -> bool:
    """An adapter that retries may have sent the request before it failed so."""
    from requests.adapters import HTTPAdapter
    from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

    reason = getattr(error.args[0], "reason", None) if error.args else None
    once = type(adapter) is HTTPAdapter and adapter.max_retries.total == 0
    return once and isinstance(reason, ConnectTimeoutError | NewConnectionError)


def _describe(request: Any) -> HttpRequest:
    body = request.body.encode(errors="replace") if isinstance(request.body, str) else request.body
    headers = [(str(name), str(value)) for name, value in request.headers.items()]
    return HttpRequest(
        request.method, request.url, headers, body if isinstance(body, bytes) else None
    )


def _peek(response: Any) -> bytes:
    """The body of a short streamed error, which is put back as it came."""
    from requests import ConnectionError
    from urllib3 import HTTPResponse
    from urllib3.exceptions import DecodeError, HTTPError

    raw = response.raw
    if response.status_code < 400 or not isinstance(raw, HTTPResponse):
        return b""
    if not 0 < (raw.length_remaining or 0) <= LARGEST_ERROR:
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
