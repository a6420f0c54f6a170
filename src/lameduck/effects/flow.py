"""What a flow can ask its driver for."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec import Struct

from lameduck.core.times import SECOND, micros
from lameduck.store.database import Mode, Tx
from lameduck.store.store import Job, Store

P = ParamSpec("P")
T = TypeVar("T")

context: ContextVar[Any] = ContextVar("lameduck.step", default=None)
"""Holds `CallFunction.context` while the user's function runs."""
NO_STEP = object()
"""The `context` of a function that is called for Lameduck's own ends, such as a probe."""


class Clock:
    """The system's clock, or a function that gives aware datetimes and may have a ``sleep``."""

    def __init__(self, source: Callable[[], datetime] | None = None) -> None:
        self.source = source
        self.sleep: Callable[[float], object] | None = getattr(source, "sleep", None)
        self._offset, self._jumped = time.time_ns() - time.monotonic_ns(), 0

    def now(self) -> int:
        if self.source is None:
            return time.time_ns() // 1000
        return micros(self.source(), "the time from clock=")

    def jumped_since(self, at: int) -> bool:
        """The system's clock was set, or the machine slept. That says nothing of the work."""
        if self.source is None:
            was, self._offset = self._offset, time.time_ns() - time.monotonic_ns()
            if abs(self._offset - was) > 10**9:
                self._jumped = self.now()
        return self.source is None and self._jumped >= at


class CallFunction(Struct):
    """Run the user's function. The answer is a `Result`: its errors are never thrown in."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    context: Any = NO_STEP
    thread_done: Callable[[], None] | None = None
    """From `ReserveThread`. Called as soon as the function needs its thread no longer."""


class Result(Struct):
    """What a function returned or raised."""

    value: Any = None
    error: BaseException | None = None
    started: bool = True
    """False if the function was never entered."""
    running: "Future[Result] | None" = None
    """The wait for it was cancelled, but its thread goes on and will end with this."""

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Wait(Struct):
    """Let ``seconds`` of real time pass, or fewer if ``until`` is done sooner."""

    seconds: float
    until: "Future[Any] | None" = None


class ReserveThread(Struct):
    """Wait until a plain function could start at once. The answer gives the thread back."""


class Lag(Struct):
    """Ask how many seconds other tasks have run for since this one was woken."""


Flow = Generator[Job | CallFunction | Wait | ReserveThread | Lag, Any, T]


def transact(
    store: Store,
    mode: Mode,
    body: Callable[Concatenate[Tx, P], T],
    *args: P.args,
    **_: P.kwargs,
) -> Flow[T]:
    """Run ``body(tx, *args)`` in a transaction."""
    result: T = yield Job(store, mode, body, args)
    return result


def assign(tx: Tx, holder: object, **fields: object) -> None:
    """Change an object's fields for as long as a transaction stands."""
    for name, value in fields.items():
        tx.on_rollback.append(partial(setattr, holder, name, getattr(holder, name)))
        setattr(holder, name, value)


def count(tx: Tx, counter: Counter[str], name: str, by: int) -> None:
    """Counted inside the transaction, so that the next one sees this and the quota agree."""
    counter[name] += by
    tx.on_rollback.append(partial(counter.subtract, {name: by}))


def include(tx: Tx, members: set[Any], member: object) -> None:
    members.add(member)
    tx.on_rollback.append(lambda: members.discard(member))


def sleep_until(clock: Clock, at: int, unless: "Future[Any] | None" = None) -> Flow[None]:
    seconds = max(at - clock.now(), 0) / SECOND
    if clock.sleep:
        clock.sleep(seconds)
    yield Wait(0) if clock.sleep else Wait(seconds, unless)


def poll(condition: Callable[[], object], seconds: float) -> Flow[bool]:
    """Wait for something that another task or thread of this process is about to do."""
    give_up, pause = time.monotonic() + seconds, 0.001
    while not condition():
        if time.monotonic() >= give_up:
            return False
        yield Wait(pause)
        pause = min(2 * pause, 0.05)
    return True
