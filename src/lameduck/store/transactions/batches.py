"""Group commit: jobs that wait together share a transaction, which is retried as a whole."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Struct

from lameduck.errors import StoreError
from lameduck.store.database import RETRY_FOR, Database, Mode, Repair, Tx, WouldWait
from lameduck.store.transactions import cancelling

_LINGERING = 0.025
"""Seconds after which work that a live owner stood in the way of looks again."""


class JobRunner(Protocol):
    """A store, as its jobs see it."""

    name: str
    database: Database
    patience: float | None

    def run(self, job: "Job") -> Any: ...

    def run_all(self, jobs: Sequence["Job"]) -> None: ...

    def run_at_once(self, jobs: Sequence["Job"]) -> bool: ...


class Job(Struct, eq=False):
    """A transaction's body and its arguments, and in time its result or its error."""

    store: JobRunner
    mode: Mode
    body: Callable[..., Any]
    args: tuple[Any, ...]
    brief: bool = False
    """It takes less time than handing it to a thread would, unless it has to wait."""
    done: bool = False
    result: Any = None
    error: Exception | None = None
    on_commit: Sequence[Callable[[], object]] = ()
    cancelled_at: float | None = None
    leaves_traces: bool = False
    """As `Tx.leaves_traces`. To erase them may mean waiting, so no event loop does it."""
    launched: "Attempts | None" = None
    """A batch that starts with this job is committed, and has yet to be synced."""

    def cancel(self) -> None:
        """Its caller wants to stop. It is still run, but waits little for a server."""
        self.cancelled_at = self.cancelled_at or time.monotonic()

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
            if self._current is batch:
                self._current = None
            if batch and self._sleepers:  # One that comes later sees that it has ended.
                with self._lock:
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


class Attempts(Struct):
    """Jobs go in one commit if they all succeed. After `finish` each has a result or an error."""

    database: Database
    jobs: Sequence[Job]
    tx: Tx | None = None
    reached: int = 0
    """How many bodies the last attempt ran to their end."""
    launched: bool = False
    """The commit of `tx` is on its way."""

    def launch(self) -> int | None:
        """Make the first attempt as far as `Tx.send`, unless that means waiting.

        Returns the socket on which its answer will come, if any. `finish` must follow either way.
        """
        tx = self.database.begin_nonblocking(max(job.mode for job in self.jobs))
        if tx is None:
            return None
        try:
            if self.database.repairs:
                raise WouldWait
            self._run(tx)
            socket = tx.send()
        except BaseException as error:
            self.tx = None
            _take_back(tx)
            if isinstance(error, Exception):
                return None
            raise
        self.launched = True
        return socket

    def answered(self) -> bool | None:
        return self.tx.answered() if self.tx else False

    def finish_unless_cancelled(self) -> None:
        """`finish`, whose waits end early once all of the jobs are cancelled."""
        thread = cancelling.this_thread
        before, thread.jobs = thread.jobs, self.jobs
        try:
            self.finish()
        finally:
            thread.jobs = before

    def finish(self) -> None:
        try:
            self._attempt()
        except Exception as error:
            parts = self._recover(error)[::-1]
            while parts:
                smaller = Attempts(self.database, parts.pop())
                try:
                    smaller._attempt()
                except Exception as error:
                    parts += smaller._recover(error)[::-1]

    def _recover(self, error: Exception) -> list[Sequence[Job]]:
        """Returns the smaller batches to try instead, if one job may have failed the rest."""
        database, jobs, pause, looked_twice = self.database, self.jobs, 0.0, False
        give_up = time.monotonic() + RETRY_FOR
        while True:
            ours = isinstance(error, database.error)
            # A commit that may have landed is never simply run again.
            in_doubt = self.tx is not None and self.tx.in_doubt
            passing = ours and not in_doubt and database.passing(error)
            if len(jobs) > 1 and not passing and not in_doubt:
                # The database's own errors may come long after the statement that was at fault.
                at = self.reached
                if ours or at == len(jobs):
                    return [[job] for job in jobs]
                return [part for part in (jobs[:at], [jobs[at]], jobs[at + 1 :]) if part]
            if not ours and not looked_twice and self.tx and self.tx.met_owner:
                looked_twice = True
                time.sleep(_LINGERING)
            elif not passing or time.monotonic() > give_up or cancelling.overdue():
                for job in jobs:
                    job.error, job.done = explained(database, error), True
                return []
            else:
                time.sleep(pause)
                pause = min(2 * pause + 0.001, 0.25)
            try:
                self._attempt()
                return []
            except Exception as again:
                error = again

    def _attempt(self) -> None:
        database, jobs, tx = self.database, self.jobs, self.tx
        launched, self.launched = self.launched, False
        if not (launched and tx):
            self.reached, failed = 0, tx
            mode = jobs[0].mode if len(jobs) == 1 else max(job.mode for job in jobs)
            tx = database.begin(mode, failed)
            if database.repairs:
                tx.rollback()
                _repair(database)
                tx = database.begin(mode, failed)
        try:
            if not launched:
                self._run(tx)
            tx.commit()
        except BaseException:
            _take_back(tx)
            raise
        for job in jobs:
            job.done = True

    def _run(self, tx: Tx) -> None:
        self.tx = tx
        for job in self.jobs:
            tx.on_commit = job.on_commit = []
            job.result = tx.run(job.mode, job.body, job.args)
            job.leaves_traces, tx.leaves_traces = tx.leaves_traces, False
            self.reached += 1


def _repair(database: Database) -> None:
    """Each thread that finds repairs makes them all, so that none reads what is not yet mended."""
    repairs: list[Repair] = list(database.repairs)
    tx = database.begin(Mode.SYNCED)
    try:
        for repair in repairs:
            repair(tx)
        tx.do("SELECT 1")  # What was not lost after all has to reach the disk before it is dropped.
        tx.commit()
    except BaseException as error:
        _take_back(tx)
        # What cannot be mended stays unknown, which is safe, and must not stop all other work.
        if not isinstance(error, Exception) or database.passing(error):
            raise
    for repair in repairs:
        with suppress(ValueError):
            database.repairs.remove(repair)


def _take_back(tx: Tx) -> None:
    try:
        for take_back in reversed(tx.on_rollback):
            take_back()
    finally:
        with suppress(tx.database.error):
            tx.rollback()


def explained(database: Database, error: Exception) -> Exception:
    if isinstance(error, database.error):
        said = StoreError(f"The store {database.name} {database.explain(error)}.")
    elif isinstance(error, OSError):
        said = StoreError(f"The store {database.name} cannot be used: {error}.")
    else:
        return error
    said.__cause__ = error
    return said
