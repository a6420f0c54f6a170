"""Calls whose answer comes later, as the end of a task."""

from collections.abc import Awaitable, Callable

from lameduck.core.masks import printable
from lameduck.core.mcp.answers import Json, outcome_of
from lameduck.core.outcomes import Outcome
from lameduck.core.steps import Step
from lameduck.runs.proxied import holds

METHODS = ("tasks/get", "tasks/result", "tasks/cancel")
NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")

_MAX_OPEN = 1000
_ENDS = {"completed": Outcome.WORKED, "failed": Outcome.FAILED, "cancelled": Outcome.CANCELLED}

Finish = Callable[[Outcome], Awaitable[None]]


class Tasks:
    """``write`` runs a transaction in the client's run."""

    def __init__(self, write: Callable[..., Awaitable[object]]) -> None:
        self._write = write
        self._open: dict[str, Finish] = {}

    async def expect(self, task: str, step: Step, finish: Finish) -> None:
        self._open[task] = finish
        await self._write(holds.expect_task, step, printable(task))
        if len(self._open) > _MAX_OPEN:
            await self.ended(next(iter(self._open)), Outcome.LOST)

    async def saw(self, task: Json) -> None:
        outcome = _ENDS.get(str(task.get("status")))
        if outcome is Outcome.WORKED and "result" in task:
            outcome = outcome_of(task)
        if outcome:
            await self.ended(str(task.get("taskId")), outcome)

    async def ended(self, task: str, outcome: Outcome) -> None:
        if finish := self._open.pop(task, None):
            await finish(outcome)
        else:
            await self._write(holds.settle_task, printable(task), outcome)

    async def lose(self) -> None:
        """The server died. If its tasks outlive it, their ends will still settle their calls."""
        while self._open:
            await self.ended(next(iter(self._open)), Outcome.LOST)
