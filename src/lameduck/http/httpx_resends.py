"""Stops a transport that retries from sending a write twice, through httpx's `trace` extension.

Such a transport works beneath the event hooks, so they see one request however often it is sent.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lameduck.runs.http import raw_tries
from lameduck.runs.http.replies import Disguise
from lameduck.runs.http.request import GuardedRequest
from lameduck.runs.http.tries import Tries


class Resends:
    def __init__(self, exchange: GuardedRequest, disguise: Disguise, outer: Any) -> None:
        self._tries = Tries(exchange, disguise)
        self._raw = raw_tries.RawTries(exchange, disguise)
        self._outer = outer
        """The user's own trace."""
        self._traced = self._tunnelling = False

    @classmethod
    def watch(
        cls, request: Any, exchange: GuardedRequest, disguise: Disguise, *, sync: bool
    ) -> None:
        if earlier := cls._of(request):  # A redirect or an auth handler has passed it on.
            request.extensions["trace"] = earlier._outer
        if exchange.watched:
            watch = cls(exchange, disguise, request.extensions.get("trace"))
            request.extensions["trace"] = watch._trace if sync else watch._trace_async

    @classmethod
    def on_the_socket(cls, request: Any) -> AbstractContextManager[None]:
        """For a transport that may send with another client, and leave no trace."""
        watch = cls._of(request)
        return raw_tries.watching(watch._raw) if watch else nullcontext()

    @classmethod
    def saw_none_leave(cls, request: Any) -> bool:
        watch = cls._of(request)
        return watch is not None and watch._traced and watch._tries.earlier is None

    @classmethod
    def _of(cls, request: Any) -> "Resends | None":
        watch = getattr(request.extensions.get("trace"), "__self__", None)
        return watch if isinstance(watch, cls) else None

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        self._see(event, details)
        if self._outer:
            self._outer(event, details)

    async def _trace_async(self, event: str, details: dict[str, Any]) -> None:
        self._see(event, details)
        if self._outer:
            await self._outer(event, details)

    def _see(self, event: str, details: dict[str, Any]) -> None:
        self._traced = self._raw.are_seen_above = True
        if event.endswith("send_request_headers.started"):
            self._tunnelling = details["request"].method == b"CONNECT"
            if not self._tunnelling:
                self._tries.leaving()
        elif event.endswith("receive_response_headers.complete") and not self._tunnelling:
            status = next(part for part in details["return_value"] if isinstance(part, int))
            self._tries.answered(status)
