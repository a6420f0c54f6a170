"""A task group cancels its tasks when one fails. That would make their healthy writes unknown."""

import asyncio
from collections.abc import Callable
from typing import Any

from lameduck.errors import Parked

_OF_A_GROUP = ("TaskGroup._on_task_done", "TaskGroup._spawn.<locals>.task_done")
"""How asyncio's and AnyIO's hear that a task has ended."""
_PAUSE = 0.005


def hold_back_a_park(is_quiet: Callable[[], bool], seconds: float) -> None:
    """If `Parked` ends this task, its group hears of that once ``is_quiet``, or after ``seconds``.

    The task itself is not kept waiting, since it may catch the error or hold a lock.
    """
    task: Any = asyncio.current_task()
    for tell, context in getattr(task, "_callbacks", None) or ():
        if getattr(tell, "__qualname__", "") in _OF_A_GROUP:
            task.remove_done_callback(tell)
            task.add_done_callback(_once_quiet(tell, is_quiet, seconds), context=context)


def _once_quiet(
    tell: Callable[[Any], object], is_quiet: Callable[[], bool], seconds: float
) -> Callable[[Any], None]:
    def ended(task: "asyncio.Task[Any]", give_up: float | None = None) -> None:
        loop = task.get_loop()
        give_up = give_up or loop.time() + seconds
        has_parked = not task.cancelled() and isinstance(task.exception(), Parked)
        if has_parked and loop.time() < give_up and not is_quiet():
            loop.call_later(_PAUSE, ended, task, give_up)
        else:
            tell(task)

    return ended
