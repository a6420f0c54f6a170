"""Stops a `requests` adapter that retries in its own `send` from sending a write twice.

Whether it inherits from `HTTPAdapter` or holds one, each of its tries ends in `HTTPAdapter.send`.
Those of any other are seen on the socket.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from lameduck.core.raised import never_connected
from lameduck.runs.http import raw_tries
from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import NO_EFFECT, GuardedRequest
from lameduck.runs.http.tries import Tries


class _Sends:
    """What a custom adapter sends for one write."""

    def __init__(self, request: Any, tries: Tries, raw: raw_tries.RawTries) -> None:
        self._method, self._path, self._body = request.method, request.path_url, request.body
        self._tries, self._raw = tries, raw
        self._response: Any = None

    def send(self, send: Any, adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        tries, self._raw.are_seen_above = self._tries, True
        same_body = self._body and request.body == self._body
        if request.method != self._method or not (request.path_url == self._path or same_body):
            if request.method not in ("GET", "HEAD", "OPTIONS"):
                tries.exchange.repeated()  # Another write, which the response does not speak for.
            return send(adapter, request, *args, **options)
        last, self._response = self._response, None
        if last is not None and last.status_code < 300 and last._content is False:
            tries.earlier = Reply(None)  # Its body broke off.
        tries.leaving()
        careful = retries(adapter) and not tries.exchange.may_be_resent
        try:
            response = send(
                never_resending(adapter) if careful else adapter, request, *args, **options
            )
        except OSError as error:
            if never_connected(error) and (careful or not retries(adapter)):
                tries.earlier = None
            raise
        self._response = response
        tries.answered(response.status_code)
        return response


_sends: ContextVar[_Sends | None] = ContextVar("lameduck.sends", default=None)


@contextmanager
def watching(
    adapter: Any, request: Any, exchange: GuardedRequest, disguise: Disguise
) -> Iterator[None]:
    from requests.adapters import HTTPAdapter

    if not exchange.watched or getattr(adapter.send, "__func__", None) is HTTPAdapter.send:
        yield
        return
    if not hasattr(HTTPAdapter.send, "watches_tries"):
        HTTPAdapter.send = _watched(HTTPAdapter.send)  # type: ignore[method-assign]
    raw = raw_tries.RawTries(exchange, disguise)
    token = _sends.set(_Sends(request, Tries(exchange, disguise), raw))
    try:
        with raw_tries.watching(raw):
            yield
    finally:
        _sends.reset(token)


def _watched(send: Any) -> Any:
    @wraps(send)
    def watched(adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        sends = _sends.get()
        if sends is None:
            return send(adapter, request, *args, **options)
        token = _sends.set(None)  # Two threads may each have wrapped it.
        try:
            return sends.send(send, adapter, request, *args, **options)
        finally:
            _sends.reset(token)

    watched.watches_tries = True  # type: ignore[attr-defined]
    return watched


def retries(adapter: Any) -> bool:
    return hasattr(adapter, "max_retries") and getattr(adapter.max_retries, "total", 0) != 0


def never_resending(adapter: Any) -> Any:
    """A twin on the same connections, which retries only what is sure to have had no effect."""
    twin, retry = object.__new__(type(adapter)), adapter.max_retries.new(read=False, other=0)
    retry.__class__ = _only_after_refusals(retry.__class__)
    vars(twin).update(vars(adapter), max_retries=retry)
    return twin


@cache
def _only_after_refusals(base: Any) -> type:
    def is_retry(self: Any, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code in NO_EFFECT and base.is_retry(
            self, method, status_code, has_retry_after
        )

    return type(base.__name__, (base,), {"is_retry": is_retry})
