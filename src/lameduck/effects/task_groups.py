"""A task group cancels its tasks when one fails. That would make their healthy writes unknown."""

import asyncio
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from lameduck.errors import Parked

_OF_A_GROUP = ("TaskGroup._on_task_done", "TaskGroup._spawn.<locals>.task_done")
"""How asyncio's and AnyIO's hear that a task has ended."""
_CANCELLING = [
    ("asyncio", "TaskGroup", "_abort"),
    ("anyio._backends._asyncio", "CancelScope", "cancel"),
]
"""What they call when their own body has raised."""
_PAUSE = 0.005

Defer = Callable[[Callable[[], object]], None]
_deferring: WeakKeyDictionary[BaseException, Defer] = WeakKeyDictionary()


def hold_back_a_park(is_quiet: Callable[[], bool], seconds: float) -> None:
    """If the `Parked` at hand ends a group's task or body, the group cancels once ``is_quiet``.

    That is put off for ``seconds`` at most. The task itself is not kept waiting, since it may
    catch the error or hold a lock.
    """
    task: Any = asyncio.current_task()
    defer = partial(_once_quiet, is_quiet, seconds)
    for tell, context in getattr(task, "_callbacks", None) or ():
        if getattr(tell, "__qualname__", "") in _OF_A_GROUP:
            task.remove_done_callback(tell)
            task.add_done_callback(partial(_task_ended, tell, defer), context=context)
    if parked := sys.exception():
        _deferring[parked] = defer
    for module, name, method in _CANCELLING:
        if hasattr(kind := getattr(sys.modules.get(module), name, None), method):
            _wrap(kind, method)


def _task_ended(tell: Callable[[Any], object], defer: Defer, task: "asyncio.Task[Any]") -> None:
    if not task.cancelled() and isinstance(task.exception(), Parked):
        defer(partial(tell, task))
    else:
        tell(task)


@cache
def _wrap(kind: type, method: str) -> None:
    at_once = getattr(kind, method)

    @wraps(at_once)
    def cancel(*args: object, **kwargs: object) -> None:
        error = sys.exception()
        defer = _deferring.get(error) if isinstance(error, Parked) else None
        if defer and sys._getframe(1).f_code.co_qualname == "TaskGroup.__aexit__":
            defer(partial(at_once, *args, **kwargs))
        else:
            at_once(*args, **kwargs)

    setattr(kind, method, cancel)


def _once_quiet(is_quiet: Callable[[], bool], seconds: float, then: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    give_up = loop.time() + seconds

    def look() -> None:
        if loop.time() < give_up and not is_quiet():
            loop.call_later(_PAUSE, look)
        else:
            then()

    look()
