"""A process's connections to one store, which all who open it there share."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from itertools import count
from typing import Any, TypeVar

from lameduck.errors import StoreError
from lameduck.store.database import Database, Mode
from lameduck.store.files import locks
from lameduck.store.transactions import imports
from lameduck.store.transactions.batches import Attempts, Batches, Job, explained

T = TypeVar("T")
R = TypeVar("R")
_Method = Callable[["Connections", T], R]

PATIENCE = 0.05
"""Seconds after which a slow batch is overtaken, where the database runs several at once."""
FEW = 4
"""More jobs than this are worth a thread, which keeps the server busy while their bodies run."""
RETRY_EVERY = 1.0
"""Seconds between tries of what is to be committed once the store works again."""


class _ThisThread(threading.local):
    inside: "Connections | None" = None
    """Those on which it is running a transaction, or waiting to."""


_this_thread = _ThisThread()


def _not_reentrant(method: _Method[T, R]) -> _Method[T, R]:
    """A signal's handler or a finalizer would wait for the very transaction that it interrupted."""

    @wraps(method)
    def guarded(connections: "Connections", work: T) -> R:
        before = _this_thread.inside
        if before is connections:
            raise RuntimeError(
                f"The store {connections.name} cannot be used by a signal handler or a finalizer "
                "that has interrupted one of its transactions. Set a flag or raise there instead."
            )
        try:
            _this_thread.inside = connections
            return method(connections, work)
        finally:
            _this_thread.inside = before

    return guarded


class Connections:
    def __init__(self, database: Database) -> None:
        self.database, self.name = database, database.name
        self.patience = None if database.serial else PATIENCE
        self._lock = threading.RLock()
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._entries = count(1)
        self._start_batches()
        weakref.finalize(self, _release_if_idle, database, self._lock)
        _all.add(self)

    def _start_batches(self) -> None:
        self._writes = Batches(self.patience)
        # Beside other writers, only a transaction that does not write has one snapshot.
        self._reads = self._writes if self.database.serial else Batches(self.patience)

    def join(self, user: object) -> None:
        if user not in self._users:
            with self._lock:
                self._users.add(user)

    def leave(self, user: object) -> None:
        """The last to leave closes them, unless it has interrupted a transaction to do so."""
        with self._lock:
            self._users.discard(user)
            if not self._users and _this_thread.inside is not self:
                _release(self.database)

    def run(self, job: Job) -> Any:
        handled = sys.exception()
        if handled is not None and not isinstance(handled, Exception):  # As after Ctrl-C.
            job.cancel()
        self._run(job)
        return job.outcome() if job.error or job.on_commit else job.result

    @_not_reentrant
    def _run(self, job: Job) -> None:
        (self._writes if job.mode else self._reads).run((job,), self._execute)
        if job.leaves_traces:
            self._erase_traces()

    @_not_reentrant
    def run_all(self, jobs: Sequence[Job]) -> None:
        """Run those not done in as few commits as can be. Each keeps its own result or error."""
        if jobs and (attempts := jobs[0].launched):
            jobs[0].launched = None
            with self._lock:
                attempts.finish()
        self._commit([job for job in jobs if not job.done])
        if any(job.leaves_traces for job in jobs):
            self._erase_traces()

    def _erase_traces(self) -> None:
        with suppress(StoreError):  # It must not hide the commit.
            self.erase()

    def _commit(self, jobs: Sequence[Job]) -> None:
        if self._reads is not self._writes and (reads := [job for job in jobs if not job.mode]):
            self._reads.run(reads, self._execute)
            jobs = [job for job in jobs if job.mode]
        if jobs:
            self._writes.run(jobs, self._execute)

    @_not_reentrant
    def run_at_once(self, jobs: Sequence[Job]) -> bool:
        """Run brief jobs in this thread, unless they would wait. False if `run_all` must follow."""
        mode = max(job.mode for job in jobs)
        if not self.database.serial or mode is Mode.SYNCED:
            return False
        if mode is Mode.INTENT and len(jobs) > FEW:
            return False
        is_taken = False
        try:  # A signal's handler may raise as soon as the lock is ours.
            is_taken = not self._lock.acquire(blocking=False)
            return not is_taken and self._run_without_waiting(jobs, mode)
        finally:
            if not is_taken:
                self._lock.release()

    def _run_without_waiting(self, jobs: Sequence[Job], mode: Mode) -> bool:
        database = self.database
        try:
            if not database.set_nonblocking(True):
                return False
            attempts = Attempts(database, jobs)
            if mode is Mode.INTENT:  # Only the wait for the disk is left to a thread.
                attempts.launch()
                jobs[0].launched = attempts if attempts.launched else None
                return False
            attempts.finish()
        finally:
            database.set_nonblocking(False)
        for job in jobs:
            if job.error and database.was_locked(job.error.__cause__):
                job.done, job.error = False, None
        return all(job.done and not job.leaves_traces for job in jobs)

    def eventually(self, body: Callable[..., object], args: tuple[Any, ...]) -> None:
        this, token = weakref.ref(self), self.database.token

        def keep_trying() -> None:
            while (connections := this()) and connections.database.token == token:
                with suppress(StoreError):
                    connections.run(Job(connections, Mode.SYNCED, body, args))
                    return
                del connections
                time.sleep(RETRY_EVERY)

        threading.Thread(target=keep_trying, name="lameduck-retry", daemon=True).start()

    def _execute(self, jobs: Sequence[Job]) -> None:
        if self.database.serial:
            with self._lock:
                Attempts(self.database, jobs).finish()
        else:
            Attempts(self.database, jobs).finish_unless_cancelled()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (self.database.error, OSError) as error:
                raise explained(self.database, error) from error

    def erase(self) -> None:
        with self._alone():
            self.database.erase()

    def compact(self) -> None:
        with self._alone():
            self.database.compact()

    def new_owner(self) -> str:
        token = self.database.token
        if token is None:
            with self._alone():
                token = self.database.hold()
        owner = f"{token}:{next(self._entries)}"
        self.database.owners.add(owner)
        return owner


_all: "weakref.WeakSet[Connections]" = weakref.WeakSet()
_shared: "weakref.WeakValueDictionary[Hashable, Connections]" = weakref.WeakValueDictionary()


def shared_connections(database: Database) -> Connections:
    """Those that this process has to the same store already, or else new ones."""
    identity = database.identity()
    found = _shared.get(identity)
    if found is None or found.database.was_removed():
        found = _shared[identity] = Connections(database)
    return found


def _release(database: Database) -> None:
    database.close()
    database.let_go()


def _release_if_idle(database: Database, lock: "threading.RLock") -> None:
    """At exit a daemon thread may be in a statement. Then the system closes the files."""
    if lock.acquire(blocking=False):
        try:
            _release(database)
        finally:
            lock.release()


# No connection may cross a fork: the child would believe that it holds the parent's locks.
_forking: list[Connections] = []


def _before_fork() -> None:
    for connections in sorted(_all, key=id):
        connections._lock.acquire()
        _forking.append(connections)
        if connections.database.serial:
            connections.database.close()
    imports.await_other_threads()  # Last, as they may begin one during any other wait.


def _after_fork(*, child: bool) -> None:
    if child:
        locks.forked()
    while _forking:
        connections = _forking.pop()
        if child:
            connections._start_batches()
            connections.database.owners.clear()
            connections.database.forked()
        connections._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
