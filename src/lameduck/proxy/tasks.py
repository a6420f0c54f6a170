"""Calls whose answer comes later, as the end of a task."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from lameduck.core.masks import printable
from lameduck.core.mcp.answers import Json, member
from lameduck.core.mcp.reader import read_call
from lameduck.core.outcomes import Outcome
from lameduck.core.steps import Step
from lameduck.runs.proxied import holds
from lameduck.wire.background import Background, logged

METHODS = ("tasks/get", "tasks/result", "tasks/cancel")
NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")

_MAX_OPEN = 1000
_ENDS = {"completed": Outcome.WORKED, "failed": Outcome.FAILED, "cancelled": Outcome.CANCELLED}
_TTL = re.compile(r"\bttl|time.to.live|\btask\b.{0,80}(?:expired|not found)", re.IGNORECASE)
_LONGEST_TTL = 10**10

Finish = Callable[[Outcome], Awaitable[None]]


class Tasks:
    """``write`` runs a transaction in the client's run."""

    def __init__(self, write: Callable[..., Awaitable[object]], background: Background) -> None:
        self._write, self._background = write, background
        self._open: dict[str, Finish] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._outlived: dict[str, None] = {}

    async def expect(self, task: str, step: Step, finish: Finish, result: Json) -> None:
        self._open[task] = finish
        self._outlived.pop(task, None)
        if (ttl := _ttl_of(member(result, "task") or result)) is not None:
            self._timers[task] = asyncio.get_running_loop().call_later(ttl, self._outlive, task)
        await self._write(holds.expect_task, step, printable(task))
        if len(self._open) > _MAX_OPEN:
            self._outlive(next(iter(self._open)))

    async def saw(self, task: Json) -> None:
        name, outcome = str(task.get("taskId")), _ENDS.get(str(task.get("status")))
        if outcome is Outcome.WORKED and "result" in task:
            outcome = outcome_of_task(task)
        elif outcome is Outcome.FAILED:
            error = member(task, "error") or {"message": str(task.get("statusMessage"))}
            lost = _is_past_ttl(task) or outcome_of_task({"error": error}) is Outcome.LOST
            # The server has given the task up, which says nothing of the work behind it.
            if lost or name in self._outlived or is_gone(error):
                outcome = Outcome.LOST
        if outcome:
            await self.ended(name, outcome)

    async def ended(self, task: str, outcome: Outcome) -> None:
        if timer := self._timers.pop(task, None):
            timer.cancel()
        if finish := self._open.pop(task, None):
            await finish(outcome)
        else:
            await self._write(holds.settle_task, printable(task), outcome)

    async def lose(self) -> None:
        """The server died. If its tasks outlive it, their ends will still settle their calls."""
        while self._open:
            await self.ended(next(iter(self._open)), Outcome.LOST)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _outlive(self, task: str) -> None:
        self._outlived[task] = None
        if len(self._outlived) > _MAX_OPEN:
            del self._outlived[next(iter(self._outlived))]
        self._background.spawn(logged(self.ended(task, Outcome.LOST)))


def outcome_of_task(end: Json) -> Outcome:
    """A task has been at work, so a refusal at its end does not show that nothing happened."""
    answer = read_call(end, now=datetime.now(UTC))
    return (
        Outcome.FAILED
        if answer.outcome is Outcome.REFUSED and not answer.stated
        else answer.outcome
    )


def is_gone(error: Json) -> bool:
    return bool(_TTL.search(str(error.get("message"))[:2000]))


def _ttl_of(task: Json) -> float | None:
    ttl = task.get("ttlMs", task.get("ttl"))
    return ttl / 1000 if isinstance(ttl, int | float) and 0 <= ttl < _LONGEST_TTL else None


def _is_past_ttl(task: Json) -> bool:
    with suppress(ValueError, OverflowError):
        created = datetime.fromisoformat(str(task.get("createdAt"))).timestamp()
        return (ttl := _ttl_of(task)) is not None and created + ttl <= time.time()
    return False
