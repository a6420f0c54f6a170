"""Google's API client, around each request that httplib2 puts on a connection."""

import selectors
from collections.abc import Callable
from functools import partial
from http.client import RemoteDisconnected
from typing import Any

import httplib2
from google.auth.exceptions import RefreshError
from googleapiclient.errors import HttpError

from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.http.attachment import READ, Attachment, conclude, sending
from lameduck.http.refusals import also, body_of
from lameduck.runs.http.replies import Reply

_DEAD_GRANT = b'{"error": "invalid_token"}'


def attach(client: Any, link: Attachment) -> None:
    """``client`` is what `build` returns, or the `http` that a thread passes to `execute`."""
    outer = getattr(client, "_http", client)
    http = getattr(outer, "http", outer)  # beneath the credentials
    if not isinstance(http, httplib2.Http):
        raise TypeError(f"A Google client on {type(http).__name__} cannot be guarded.")
    if not link.claim(http):
        return
    if outer is not http:
        # Fetching a token is no write of the step's, so it gets connections of its own.
        outer._request.http = plain = object.__new__(type(http))
        vars(plain).update(vars(http), connections={})
        outer.request = partial(_authorize, outer.request, link)
    http._conn_request = partial(_send, http._conn_request, link)


def _authorize(send: Any, link: Attachment, uri: str, *args: Any, **options: Any) -> Any:
    """A credential that cannot be refreshed is the refusal of the request that needed it."""
    try:
        return send(uri, *args, **options)
    except RefreshError as error:
        if not (error.retryable or isinstance(error, Refused)):
            request = HttpRequest(READ, uri, [], None)
            exchange = link.begin(READ, httplib2.parse_uri(uri)[1], lambda: request)
            drive(conclude(exchange, 401, (), error, _DEAD_GRANT))
        raise


def _send(
    send: Any, link: Attachment, connection: Any, path: str, method: str, body: Any, headers: Any
) -> Any:
    port = connection.port
    host = connection.host if port == connection.default_port else f"{connection.host}:{port}"
    url = f"https://{host}{path}"

    def describe() -> HttpRequest:
        pairs = [(str(name), str(value)) for name, value in headers.items()]
        if "upload_id=" in path:  # Each part of a resumable upload says where it belongs.
            pairs.append(("idempotency-key", path))
        return HttpRequest(method, url, pairs, body_of(body) or None)

    exchange = link.begin(headers.get("x-http-method-override", method), host, describe)
    disguise = partial(_disguise, url)
    drive(exchange.admit(disguise))
    watched = _Connection(connection)
    if not exchange.may_be_resent:
        watched.allow_one_request(partial(exchange.repeat_refusal, disguise, Reply(None)))
    with sending(exchange, disguise, may_have_left=lambda: watched.requests > 0):
        response, content = send(watched, path, method, body, headers)
    if watched.requests > 1:
        exchange.repeated()
    drive(conclude(exchange, response.status, response, response, content))
    return response, content


class _Connection:
    """httplib2 sends any request again if its connection closes before the answer."""

    def __init__(self, connection: Any) -> None:
        self._connection, self.requests = connection, 0
        self._refusal: Callable[[], Refused] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def allow_one_request(self, refusal: Callable[[], Refused]) -> None:
        self._refusal = refusal
        if self._connection.sock:  # That resend is also how it gets over an idle one's end.
            with selectors.DefaultSelector() as selector:
                selector.register(self._connection.sock, selectors.EVENT_READ)
                ended = selector.select(0)
            if ended:
                self._connection.close()

    def request(self, *args: Any) -> None:
        if self.requests and self._refusal:
            raise self._refusal()
        self.requests += 1
        self._connection.request(*args)


def _disguise(url: str, refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        return also(refused, RemoteDisconnected(refused.message))
    response = httplib2.Response({**reply.headers, "status": reply.status})
    return also(refused, HttpError(response, reply.body, uri=url))
