"""Probes. Each runs in a thread of its own, so that one which never returns holds nothing up."""

import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import Future
from contextvars import copy_context
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from msgspec.structs import replace

from lameduck.capabilities import learning
from lameduck.core.evidence import scopes
from lameduck.core.masks import scrubbed
from lameduck.core.standing import Source, Standing
from lameduck.core.times import SECOND, Span, moment, show_span, span
from lameduck.effects.flow import NO_STEP, Clock, Flow, Wait, context
from lameduck.errors import Lost
from lameduck.store.database import Mode
from lameduck.store.store import Store

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Probe = Callable[[], Standing | bool | Awaitable[Standing | bool]]

AT_ONCE = 16
_PAUSES = (0.05, 0.2)
"""Seconds between the quick tries of a probe that raises."""
_MOST_HUNG = 4
"""Looks that may hang before the next has to wait, twice as long each time."""


class Watch:
    def __init__(self, name: str, probe: Probe, every: Span, max_age: Span, timeout: Span) -> None:
        if not callable(probe):
            raise TypeError(f"The probe of {name} must be a function, not {probe!r:.80}")
        self.name, self.probe = name, probe
        self.every = span(every, "every", zero=False)
        self.max_age = span(max_age, "max_age")
        self.timeout = span(timeout, "timeout", zero=False) / SECOND
        self.at: int | None = None
        """When it last ended, well or badly."""
        self.saw: Standing | None = None
        self.forget_looks()
        _watches.add(self)

    def forget_looks(self) -> None:
        self._lock = threading.Lock()
        self._flight: Future[None] | None = None
        self._give_up = 0.0
        self._threads: list[threading.Thread] = []

    def older_than(self, age: int, now: int) -> bool:
        return self.at is None or not 0 <= now - self.at < age

    def start(
        self, probes: "Probes", loop: "AbstractEventLoop | None"
    ) -> tuple[Future[None], float]:
        """The look that is under way, or a new one, and when to give it up."""
        with self._lock:
            if self._flight is None or self._flight.done() or time.monotonic() > self._give_up:
                self._threads = [thread for thread in self._threads if thread.is_alive()]
                over = len(self._threads) - _MOST_HUNG
                rest = self._give_up + self.timeout * 2 ** min(over, 8) - time.monotonic()
                if self._flight and not self._flight.done() and over >= 0 and rest > 0:
                    return self._flight, self._give_up
                self._flight, self._give_up = Future(), time.monotonic() + self.timeout
                work = (self._look, probes, loop, self._flight)
                thread = threading.Thread(target=copy_context().run, args=work, daemon=True)
                self._threads.append(thread)
                thread.start()
            return self._flight, self._give_up

    def fail(self, probes: "Probes", why: str) -> None:
        probes.failing[self.name] = scrubbed(why)
        self.at = probes.clock.now()

    def _look(
        self, probes: "Probes", loop: "AbstractEventLoop | None", flight: Future[None]
    ) -> None:
        context.set(NO_STEP)
        try:
            standing = self._try(probes, loop)
            # An answer that comes after its time says nothing about now.
            if standing and flight is self._flight and time.monotonic() <= self._give_up:
                now = probes.clock.now()
                args = (probes.caller, self.name, standing, now)
                probes.store.transact(Mode.WRITE, learning.record, *args)
                probes.failing.pop(self.name, None)
                self.at, self.saw = now, standing
        except BaseException as error:
            self.fail(probes, f"{type(error).__name__}: {error}")
        finally:
            flight.set_result(None)

    def _try(self, probes: "Probes", loop: "AbstractEventLoop | None") -> Standing | None:
        for pause in _PAUSES:
            try:
                return self._ask(probes, loop)
            except Exception:
                time.sleep(pause)
        return self._ask(probes, loop)

    def _ask(self, probes: "Probes", loop: "AbstractEventLoop | None") -> Standing:
        try:
            answer: Any = self.probe()
            if inspect.isawaitable(answer):
                answer = _await(answer, loop, self.timeout)
        except Lost as loss:
            answer = standing_after(loss, probes.clock.now())
        if isinstance(answer, bool):
            return Standing(granted=answer)
        if not isinstance(answer, Standing):
            raise TypeError(f"it returned a {type(answer).__name__}, not a Standing or a bool")
        return replace(answer, source=Source.PROBE)


_watches: WeakSet[Watch] = WeakSet()


def _after_fork() -> None:
    """The threads of the looks that were under way are not in the child, so none would end."""
    for watch in _watches:
        watch.forget_looks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def standing_after(loss: Lost, now: int) -> Standing:
    return Standing(
        granted=False,
        loss=loss.code,
        reason=loss.reason,
        retry_at=None if loss.retry_after is None else moment(now + loss.retry_after),
        successor=loss.successor,
        source=Source.ANSWER,
    )


def _await(answer: Awaitable[Any], loop: "AbstractEventLoop | None", timeout: float) -> Any:
    import asyncio

    bounded = asyncio.wait_for(answer, timeout)
    if loop is None or not loop.is_running():
        return asyncio.run(bounded)
    return asyncio.run_coroutine_threadsafe(bounded, loop).result(timeout + 1)


class Probes:
    """One caller's probes, by the name that each watches."""

    def __init__(self, store: Store, caller: str, clock: Clock) -> None:
        self.store, self.caller, self.clock = store, caller, clock
        self.watches: dict[str, Watch] = {}
        self.failing: dict[str, str] = {}
        """Why each watch that fails does."""
        self.of = self._index()
        """The watches whose names cover a capability."""

    def _index(self) -> Callable[[str], tuple[Watch, ...]]:
        watches = self.watches

        @lru_cache(maxsize=4096)
        def of(capability: str) -> tuple[Watch, ...]:
            return tuple(filter(None, map(watches.get, scopes(capability))))

        return of

    def add(self, watch: Watch) -> None:
        self.watches[watch.name] = watch
        self.of = self._index()
        self.failing.pop(watch.name, None)

    def remove(self, name: str) -> None:
        self.watches.pop(name, None)
        self.of = self._index()
        self.failing.pop(name, None)

    def among(self, capabilities: Iterable[str]) -> set[Watch]:
        found: set[Watch] = set()
        for name in capabilities if self.watches else ():
            found.update(self.of(name))
        return found

    def look(
        self,
        watches: Collection[Watch],
        loop: "AbstractEventLoop | None",
        patience: float | None = None,
    ) -> Flow[None]:
        """Run probes and record what they see. With ``patience``, slower ones finish unattended."""
        due = list(watches)
        leave = None if patience is None else time.monotonic() + patience
        for first in range(0, len(due), AT_ONCE):
            started = [(watch, *watch.start(self, loop)) for watch in due[first : first + AT_ONCE]]
            for watch, flight, give_up in started:
                until = give_up if leave is None else min(give_up, leave)
                if not flight.done():
                    yield Wait(max(until - time.monotonic(), 0), flight)
                late = time.monotonic() >= give_up
                if (until == give_up and not flight.done()) or (late and watch.at is None):
                    watch.fail(self, f"no answer in {show_span(int(watch.timeout * SECOND))}")
            if leave is not None and time.monotonic() >= leave:
                return
