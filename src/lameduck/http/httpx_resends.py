"""Sees each try of a write leave, through httpx's `trace` extension.

The event hooks see one request, however long it waits for a connection and however often a
transport that retries sends it.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lameduck.effects.blocking import drive
from lameduck.effects.lazy import async_driver
from lameduck.runs.http import raw_tries
from lameduck.runs.http.replies import Disguise
from lameduck.runs.http.request import GuardedRequest, HeldBack
from lameduck.runs.http.tries import Tries

# When the standings are read for a write that has waited. In HTTP/2 the request before it does
# that, since a pause between getting a stream's number and using it lets another take the same.
_LOOKING = ("http11.send_request_headers.started", "http2.send_connection_init.started")
_STREAM_ENDS = "http2.response_closed.started"


class Resends:
    def __init__(self, exchange: GuardedRequest, disguise: Disguise, outer: Any) -> None:
        self._tries = Tries(exchange, disguise)
        self._raw = raw_tries.RawTries(exchange, disguise)
        self._outer = outer
        """The user's own trace."""
        self._traced = self._tunnelling = self._has_left = False

    @classmethod
    def watch(
        cls, request: Any, exchange: GuardedRequest, disguise: Disguise, *, sync: bool
    ) -> None:
        if earlier := cls._of(request):  # A redirect or an auth handler has passed it on.
            request.extensions["trace"] = earlier._outer
        if exchange.target.writes:
            watch = cls(exchange, disguise, request.extensions.get("trace"))
            request.extensions["trace"] = watch.trace if sync else watch.trace_async

    @classmethod
    def on_the_socket(cls, request: Any) -> AbstractContextManager[None]:
        """For a transport that may send with another client, and leave no trace."""
        watch = cls._of(request)
        if watch and watch._tries.exchange.watched:
            return raw_tries.watching(watch._raw)
        return nullcontext()

    @classmethod
    def held_back(cls, request: Any, late: HeldBack) -> Exception:
        watch = cls._of(request)
        return watch._tries.held_back(late) if watch else late

    @classmethod
    def saw_none_leave(cls, request: Any) -> bool:
        watch = cls._of(request)
        return watch is not None and watch._traced and watch._tries.earlier is None

    @classmethod
    def still_waits(cls, request: Any) -> bool:
        """For the library's own transport, which leaves no trace while a request is queued."""
        watch = cls._of(request)
        return watch is not None and watch._tries.earlier is None

    @classmethod
    def _of(cls, request: Any) -> "Resends | None":
        watch = getattr(request.extensions.get("trace"), "__self__", None)
        return watch if isinstance(watch, cls) else None

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if self._looks_at(event):
            drive(self._tries.exchange.refresh())
        self._see(event, details)
        if self._outer:
            self._outer(event, details)

    async def trace_async(self, event: str, details: dict[str, Any]) -> None:
        if self._looks_at(event):
            await async_driver()(self._tries.exchange.refresh())
        self._see(event, details)
        if self._outer:
            await self._outer(event, details)

    def _looks_at(self, event: str) -> bool:
        return event in _LOOKING or (event == _STREAM_ENDS and self._has_left)

    def _see(self, event: str, details: dict[str, Any]) -> None:
        self._traced = self._raw.are_seen_above = True
        if event.endswith("send_request_headers.started"):
            self._tries.exchange.raise_if_stopped()
            self._has_left = True
            self._tunnelling = details["request"].method == b"CONNECT"
            if not self._tunnelling:
                self._tries.leaving()
        elif event.endswith("receive_response_headers.complete") and not self._tunnelling:
            status = next(part for part in details["return_value"] if isinstance(part, int))
            self._tries.answered(status)
