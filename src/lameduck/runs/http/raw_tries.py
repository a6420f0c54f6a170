"""The tries of one write, seen on Python's sockets, where an adapter sends with its own client."""

import re
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import GuardedRequest
from lameduck.runs.http.tries import Tries

_WRITE = re.compile(rb"(?:POST|PUT|PATCH|DELETE) [^\s?]*")
_LENGTH = re.compile(rb"(?i)\ncontent-length: *(\d{1,18})")
_STATUS = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d)")
_COMPILED = ("curl_cffi", "primp", "pycurl", "pyreqwest", "rnet", "tls_client")
_wrapping = threading.Lock()


class RawTries:
    def __init__(self, exchange: GuardedRequest, disguise: Disguise) -> None:
        self.are_seen_above = False
        """The adapter has passed the request on to its library's own, which tells more."""
        self._exchange, self._disguise = exchange, disguise
        self._by_endpoint: dict[bytes, Tries] = {}
        self._latest: Tries | None = None
        self._has_sent = self._is_whole = False

    def sending(self, data: bytes) -> None:
        self._has_sent = True
        if endpoint := _WRITE.match(data):
            if self._by_endpoint and endpoint[0] not in self._by_endpoint:
                self._exchange.repeated()  # Another write, which the response does not speak for.
            length, body = _LENGTH.search(data), self._exchange.target.request.body
            self._is_whole = int(length[1] if length else 0) == len(body or b"")
            first = Tries(self._exchange, self._disguise)
            self._latest = self._by_endpoint.setdefault(endpoint[0], first)
            self._latest.leaving()

    def received(self, data: bytes) -> None:
        if self._latest and (status := _STATUS.match(data)):
            tries, self._latest = self._latest, None
            tries.answered(int(status[1]))
            # Parts of a batch may follow each other. The whole is resent if its answer broke off.
            if self._is_whole and status[1].startswith(b"2"):
                tries.earlier = Reply(None)

    def end(self) -> None:
        """In HTTP/2 or a compiled client, nothing shows that it was sent only once."""
        unread = self._has_sent or not sys.modules.keys().isdisjoint(_COMPILED)
        if unread and not (self._by_endpoint or self.are_seen_above):
            self._exchange.repeated()


_current: ContextVar[RawTries | None] = ContextVar("lameduck.raw_tries", default=None)


@contextmanager
def watching(raw: RawTries) -> Iterator[None]:
    with _wrapping:
        _wrap_sockets()
    token = _current.set(raw)
    try:
        yield
    finally:
        _current.reset(token)
        raw.end()
        raw.are_seen_above = True  # A task that was started meanwhile keeps the context.


@cache
def _wrap_sockets() -> None:
    for owner, name in (socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"):
        setattr(owner, name, _sending(getattr(owner, name)))
    for owner, name in (socket.socket, "recv"), (socket.socket, "recv_into"):
        setattr(owner, name, _receiving(getattr(owner, name), buffer_at=0))
    ssl.SSLSocket.read = _receiving(ssl.SSLSocket.read, buffer_at=1)  # type: ignore[method-assign]


def _sending(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def sending(connection: object, data: Any, *args: Any, **kwargs: Any) -> Any:
        if (raw := _current.get()) and not raw.are_seen_above and data != b"\0":  # Not a wake-up.
            raw.sending(bytes(memoryview(data)[:8192]))
        return send(connection, data, *args, **kwargs)

    return sending


def _receiving(receive: Callable[..., Any], buffer_at: int) -> Callable[..., Any]:
    @wraps(receive)
    def receiving(connection: object, *args: Any, **kwargs: Any) -> Any:
        got = receive(connection, *args, **kwargs)
        if got and (raw := _current.get()) and not kwargs:
            raw.received(got if isinstance(got, bytes) else bytes(args[buffer_at][:12]))
        return got

    return receiving
