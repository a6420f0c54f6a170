"""Reads that worked are recorded just after their answers have gone to the client."""

import asyncio
from collections.abc import Awaitable, Callable

from lameduck.runs.proxied.proxied_calls import ProxiedCall
from lameduck.wire.background import Background, logged

_LONGEST_WAIT = 0.005
_MOST = 8


class Reads:
    """Those of a burst share a commit."""

    def __init__(
        self, finish: Callable[[list[ProxiedCall]], Awaitable[None]], background: Background
    ) -> None:
        self._finish, self._background = finish, background
        self._calls: list[ProxiedCall] = []
        self._timer: asyncio.TimerHandle | None = None
        self._recording = asyncio.Lock()

    def add(self, call: ProxiedCall) -> None:
        self._calls.append(call)
        if len(self._calls) in (1, _MOST):
            if self._timer:
                self._timer.cancel()
            wait = _LONGEST_WAIT if len(self._calls) == 1 else 0
            self._timer = asyncio.get_running_loop().call_later(
                wait, lambda: self._background.start(self.record())
            )

    async def record(self) -> None:
        async with self._recording:
            calls, self._calls = self._calls, []
            if calls:
                await logged(self._finish(calls))
