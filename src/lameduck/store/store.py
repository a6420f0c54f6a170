"""Opening a store and running transactions on it. Those that wait together share a commit."""

import os
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar

from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import RETRY_FOR, Database, Mode, Tx
from lameduck.store.sqlite import Sqlite

P = ParamSpec("P")
T = TypeVar("T")


class Job:
    """A transaction's body and its arguments, and in time its result or its error."""

    __slots__ = ("args", "body", "done", "error", "mode", "result", "store")

    def __init__(
        self, store: "Store", mode: Mode, body: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        self.store, self.mode, self.body, self.args = store, mode, body, args
        self.done = False
        self.result: Any = None
        self.error: Exception | None = None


class Store:
    """A path or a ``postgresql://`` URL, opened. Threads and tasks may share it."""

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self.database = _open(location, create)
        self.name = self.database.name
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._entries = count(1)
        self._release = weakref.finalize(self, _release, self.database)
        _open_stores.add(self)
        if self.transact(Mode.READ, migrations.version) < migrations.VERSION:
            self.transact(Mode.SYNCED, migrations.migrate)

    def transact(
        self, mode: Mode, body: Callable[Concatenate[Tx, P], T], *args: P.args, **_: P.kwargs
    ) -> T:
        """Run ``body(tx, *args)`` in a transaction, and return its result."""
        result: T = self.run(Job(self, mode, body, args))
        return result

    def run(self, job: Job) -> Any:
        if not self.database.serial:
            self._execute([job])
        else:
            try:
                self._waiting.append(job)
                with self._lock:
                    if not job.done:
                        self._execute_waiting()
            except BaseException:
                with self._lock, suppress(ValueError):
                    self._waiting.remove(job)
                raise
        if job.error:
            raise job.error
        return job.result

    def run_all(self, jobs: Sequence[Job]) -> None:
        """Run jobs in one commit if they all succeed. Each keeps its own result or error."""
        with self._lock if self.database.serial else nullcontext():
            self._execute(jobs)

    def _execute_waiting(self) -> None:
        jobs = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            self._execute(jobs)
        except BaseException:
            for job in jobs:
                if not job.done:
                    job.error = StoreError(f"A transaction on {self.name} was interrupted.")
                    job.done = True
            raise

    def _execute(self, jobs: Sequence[Job]) -> None:
        give_up, pause = None, 0.002
        while True:
            committing = [False]
            try:
                self._commit(jobs, committing)
                return
            except Exception as error:
                passing = isinstance(error, self.database.error) and self.database.passing(error)
                passing = passing and not committing[0]
                # A commit that failed may yet have landed, so it is never simply run again.
                if len(jobs) > 1 and (passing or not committing[0]):
                    for job in jobs:
                        self._execute([job])
                    return
                give_up = give_up or time.monotonic() + RETRY_FOR
                if not passing or time.monotonic() > give_up:
                    for job in jobs:
                        job.error, job.done = self._explained(error), True
                    return
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _commit(self, jobs: Sequence[Job], committing: list[bool]) -> None:
        tx = self.database.begin(jobs[0].mode if len(jobs) == 1 else max(j.mode for j in jobs))
        try:
            for job in jobs:
                job.result = job.body(tx, *job.args)
            tx.in_doubt = self.database.serial
            tx.commit()
        except BaseException:
            committing[0] = tx.in_doubt
            for take_back in reversed(tx.on_rollback):
                take_back()
            with suppress(self.database.error):
                tx.rollback()
            raise
        for job in jobs:
            job.done = True

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, self.database.error):
            explained = StoreError(f"The store {self.name} {self.database.explain(error)}.")
        elif isinstance(error, OSError):
            explained = StoreError(f"The store {self.name} cannot be used: {error}.")
        else:
            return error
        explained.__cause__ = error
        return explained

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (self.database.error, OSError) as error:
                raise self._explained(error) from error

    def new_owner(self) -> str:
        """A name that others see as alive until it is dropped or this process ends."""
        token = self.database.token
        if token is None:
            with self._alone():
                token = self.database.hold()
        owner = f"{token}:{next(self._entries)}"
        self.database.owners.add(owner)
        return owner

    def drop_owner(self, owner: str) -> None:
        self.database.owners.discard(owner)

    def erase(self) -> None:
        """Remove the traces of deleted rows from the store's files."""
        with self._alone():
            self.database.erase()

    def close(self) -> None:
        with self._lock:
            _release(self.database)


def _open(location: str | os.PathLike[str], create: bool) -> Database:
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        from lameduck.store.postgres import Postgres

        return Postgres(text, create=create)
    if scheme := re.match(r"([A-Za-z][\w+.-]+)://", text):
        raise StoreError(f"A store is a file's path or a postgresql:// URL, not {scheme[1]}://.")
    if text.strip() in ("", ":memory:"):
        raise StoreError(f"A store must outlive its process, so {text!r} will not do. Name a file.")
    try:
        return Sqlite(text, create=create)
    except OSError as error:
        raise StoreError(f"The store {text} cannot be made: {error.strerror}.") from None


def _release(database: Database) -> None:
    database.close()
    database.let_go()


# No connection may cross a fork: the child would believe that it holds the parent's locks.
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()
_forking: list[Store] = []


def _before_fork() -> None:
    for store in sorted(_open_stores, key=id):
        store._lock.acquire()
        _forking.append(store)
        if store.database.serial:
            store.database.close()


def _after_fork(*, child: bool) -> None:
    while _forking:
        store = _forking.pop()
        if child:
            store._waiting.clear()
            store.database.owners.clear()
            store.database.forked()
        store._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
