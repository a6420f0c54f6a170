"""Confirms each try of a write as urllib3 sends it: after a pool's queue, or a retry's pause."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

from lameduck.effects.blocking import drive
from lameduck.runs.http.request import NO_EFFECT, GuardedRequest, HeldBack


@dataclass(slots=True)
class _Write:
    exchange: GuardedRequest
    open_tries: int = 0
    """Those that were sent and not refused."""


_write: ContextVar[_Write | None] = ContextVar("lameduck.urllib3", default=None)
_wrapping = threading.Lock()


@contextmanager
def confirming(exchange: GuardedRequest) -> Iterator[None]:
    """Raises `HeldBack` for a try that may no longer go."""
    if not exchange.target.writes:
        yield
        return
    with _wrapping:
        _wrap_connections()
    token = _write.set(write := _Write(exchange))
    try:
        yield
    except HeldBack:
        if write.open_tries:
            exchange.repeated()
        raise
    finally:
        _write.reset(token)


@cache
def _wrap_connections() -> None:
    from urllib3.connection import HTTPConnection

    kind: Any = HTTPConnection
    send, receive = kind.request, kind.getresponse

    @wraps(send)
    def request(*args: Any, **options: Any) -> Any:
        if write := _write.get():
            drive(write.exchange.confirm())
            write.open_tries += 1
        return send(*args, **options)

    @wraps(receive)
    def getresponse(*args: Any, **options: Any) -> Any:
        response = receive(*args, **options)
        if (write := _write.get()) and response.status in NO_EFFECT:
            write.open_tries -= 1
        return response

    kind.request, kind.getresponse = request, getresponse
