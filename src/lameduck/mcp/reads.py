"""Reads that worked are recorded just after their answers have gone to the client."""

import asyncio
from typing import TYPE_CHECKING

from lameduck.flows import relay_calls, relay_outcomes
from lameduck.mcp.exchange import logged

if TYPE_CHECKING:
    from lameduck.mcp.gate import Gate

_LONGEST_WAIT = 0.005
_MOST = 8


class Reads:
    """Those of a burst share a commit."""

    def __init__(self, gate: "Gate") -> None:
        self._gate = gate
        self._calls: list[relay_calls.Call] = []
        self._timer: asyncio.TimerHandle | None = None
        self._recording = asyncio.Lock()

    def add(self, call: relay_calls.Call) -> None:
        self._calls.append(call)
        if len(self._calls) in (1, _MOST):
            if self._timer:
                self._timer.cancel()
            wait = _LONGEST_WAIT if len(self._calls) == 1 else 0
            self._timer = asyncio.get_running_loop().call_later(
                wait, lambda: self._gate.background.start(self.record())
            )

    async def record(self) -> None:
        async with self._recording:
            calls, self._calls = self._calls, []
            if calls:
                gate = self._gate
                await logged(gate.drive(lambda: relay_outcomes.finish_reads(gate.run, calls)))
