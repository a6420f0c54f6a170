"""Calls whose answer comes later, as the end of a task."""

from typing import TYPE_CHECKING

from lameduck.core.masks import printable
from lameduck.core.relay import Fate
from lameduck.flows import relay_calls, relay_outcomes
from lameduck.mcp import signals
from lameduck.mcp.exchange import Exchange
from lameduck.mcp.frames import Frame, Json, member

if TYPE_CHECKING:
    from lameduck.mcp.calls import ToolCall
    from lameduck.mcp.gate import Gate

METHODS = ("tasks/get", "tasks/result", "tasks/cancel")
NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")

_MAX_OPEN = 1000
_ENDS = {"completed": Fate.DONE, "failed": Fate.FAILED, "cancelled": Fate.CANCELLED}


class Tasks:
    def __init__(self, gate: "Gate") -> None:
        self._gate = gate
        self._open: dict[str, ToolCall] = {}

    async def expect(self, task: str, exchange: "ToolCall", call: relay_calls.Call) -> None:
        self._open[task] = exchange
        await self._gate.write(relay_outcomes.expect_task, call, printable(task))
        if len(self._open) > _MAX_OPEN:
            await self.ended(next(iter(self._open)), Fate.LOST)

    async def saw(self, task: Json) -> None:
        fate = _ENDS.get(str(task.get("status")))
        if fate is Fate.DONE and "result" in task:
            fate = signals.fate(task)
        if fate:
            await self.ended(str(task.get("taskId")), fate)

    async def ended(self, task: str, fate: Fate) -> None:
        if exchange := self._open.pop(task, None):
            await exchange.ended_as_task(fate)
        else:
            await self._gate.write(relay_outcomes.settle_task, printable(task), fate)

    async def lose(self) -> None:
        """The server died. If its tasks outlive it, their ends will still settle their calls."""
        while self._open:
            await self.ended(next(iter(self._open)), Fate.LOST)


class TaskQuery(Exchange):
    async def _answered(self, answer: Frame) -> Frame:
        method, task = self.request.message["method"], str(self.params.get("taskId"))
        if "result" not in answer.message:
            return answer
        if method == "tasks/result":
            await self.gate.tasks.ended(task, signals.fate(answer.message))
        elif method == "tasks/cancel":
            await self.gate.tasks.ended(task, Fate.CANCELLED)
        else:
            await self.gate.tasks.saw(member(answer.message, "result"))
        return answer
