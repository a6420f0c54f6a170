"""Notices that a step has stopped waiting for a worker, whose write may then work unseen."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from math import inf
from threading import get_ident
from typing import Any, NamedTuple

from lameduck.effects import queues, threads, unfinished
from lameduck.runs.http.target import Target

_GIVEN_UP = "_lameduck_given_up"
"""On a future: its step's `Impatience`."""
_KEPT = 16


class _Unseen(NamedTuple):
    write: Target
    handed_over: float
    thread: int
    futures: list["Future[Any]"]
    """Those that had been given up on when it worked. One of them may have made it."""


class Impatience:
    def __init__(self, step: object, expect_a_retry: Callable[[], None]) -> None:
        self._step, self._expect_a_retry = step, expect_a_retry
        self._futures: dict[Future[Any], int] = {}
        """Those that it gave up on and has not come back to, and when, among `threads.moments`."""
        self._under_way: dict[Target, float] = {}
        """Each with the moment at which its work was handed over."""
        self._unseen: deque[_Unseen] = deque(maxlen=_KEPT)

    def give_up(self, future: "Future[Any]") -> None:
        vars(future)[_GIVEN_UP] = self
        if threads.origin.get().context is self._step:
            self._futures[future] = 0  # A worker may pass its timeout on to an older one.
        else:
            self._futures.setdefault(future, next(threads.moments))
        self._expect_a_retry()

    def come_back(self, future: "Future[Any]") -> None:
        self._futures.pop(future, None)

    def sending(self, write: Target) -> None:
        self._under_way[write] = self._handed_over()

    def worked(self, write: Target) -> None:
        if running := [future for future in self._futures.copy() if not future.done()]:
            handed_over = self._under_way.get(write, inf)
            self._unseen.append(_Unseen(write, handed_over, get_ident(), running))

    def ended(self, write: Target) -> None:
        self._under_way.pop(write, None)

    def writes(self) -> list[Target]:
        """Those that a retry would double. A worker that is still going has seen its own.

        If both pieces of work were handed over before a wait ended, neither is a retry for it.
        """
        ours, given_up = self._handed_over(), self._futures.copy()
        found = [
            write
            for write, theirs, thread, futures in self._unseen.copy()
            if any(given_up.get(future, inf) < max(ours, theirs) for future in futures)
            if thread != get_ident() or all(future.done() for future in futures)
        ]
        if under_way := self._under_way.copy():
            since = min((at for future, at in given_up.items() if not future.done()), default=inf)
            since = 0 if unfinished.outlasts_a_wait(self._step) else since
            found += [write for write, theirs in under_way.items() if since < max(ours, theirs)]
        return found

    def _handed_over(self) -> float:
        """When the running code got its work. The step's own code may start anew at any time."""
        source = threads.origin.get()
        return source.at if source.context is self._step and not queues.has_an_item() else inf


def watch_futures() -> None:
    """A timeout around `asyncio.to_thread` comes to a `cancel` that fails."""
    result, cancel = Future.result, Future.cancel

    @wraps(result)
    def waiting(future: "Future[Any]", timeout: float | None = None) -> Any:
        try:
            value = result(future, timeout)
        except TimeoutError:
            _note(future)
            raise
        if impatience := vars(future).get(_GIVEN_UP):
            impatience.come_back(future)  # It only looked in now and then.
        return value

    @wraps(cancel)
    def cancelling(future: "Future[Any]") -> bool:
        if not (is_cancelled := cancel(future)):
            _note(future)
        return is_cancelled

    Future.result, Future.cancel = waiting, cancelling  # type: ignore[method-assign,assignment]


def _note(future: "Future[Any]") -> None:
    call, _ = unfinished._tasks.get(future, (None, None))
    if impatience := getattr(getattr(call, "had_no_effect", None), "impatience", None):
        impatience.give_up(future)
