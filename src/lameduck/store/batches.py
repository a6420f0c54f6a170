"""Transactions that wait together share a commit."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from lameduck.errors import StoreError
from lameduck.store.database import Mode

if TYPE_CHECKING:
    from lameduck.store.store import Store


class Job(Struct, eq=False):
    """A transaction's body and its arguments, and in time its result or its error."""

    store: "Store"
    mode: Mode
    body: Callable[..., Any]
    args: tuple[Any, ...]
    brief: bool = False
    """It takes less time than handing it to a thread would, unless it has to wait."""
    done: bool = False
    result: Any = None
    error: Exception | None = None
    on_commit: Sequence[Callable[[], object]] = ()

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        for tell in self.on_commit:
            with suppress(Exception):  # A broken log handler must not hide a commit.
                tell()
        return self.result

    def interrupt(self) -> None:
        if not self.done:
            self.error = StoreError(f"A transaction on {self.store.name} was interrupted.")
            self.done = True


class Batches:
    """One thread at a time executes all the jobs that have gathered.

    With ``patience``, a batch that takes more seconds than that no longer holds up the next.
    """

    def __init__(self, patience: float | None) -> None:
        self._patience = patience
        self._lock = threading.Lock()
        self._ended = threading.Condition(self._lock)
        self._waiting: list[Job] = []
        self._sleepers = 0
        self._current: list[Job] | None = None
        self._since = 0.0

    def run(self, jobs: Sequence[Job], execute: Callable[[Sequence[Job]], None]) -> None:
        batch: list[Job] = []
        try:
            with self._lock:
                self._waiting += jobs
                if self._current and not self._await_turn(jobs):
                    return
                batch, self._waiting = self._waiting, []
                self._current, self._since = batch, time.monotonic()
            execute(batch)
        except BaseException:
            with self._lock:
                self._waiting[:] = [job for job in self._waiting if job not in jobs]
                for job in batch:
                    job.interrupt()
            raise
        finally:
            if batch:
                with self._lock:
                    if self._current is batch:
                        self._current = None
                    if self._sleepers:
                        self._ended.notify_all()

    def _await_turn(self, jobs: Sequence[Job]) -> bool:
        """False once another thread has executed the jobs."""
        gathered, patience = self._waiting, self._patience
        self._sleepers += 1
        try:
            while not jobs[-1].done:
                if gathered is self._waiting and (
                    not self._current or (patience and time.monotonic() > self._since + patience)
                ):
                    return True
                self._ended.wait(patience if gathered is self._waiting else None)
            return False
        finally:
            self._sleepers -= 1
