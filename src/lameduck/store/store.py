"""Opening a store and running transactions on it."""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Concatenate, ParamSpec, TypeVar

from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import Database, Mode, Tx
from lameduck.store.sqlite import Sqlite
from lameduck.store.transactions.batches import Attempts, Batches, Job, explained

__all__ = ["Job", "Store"]

P = ParamSpec("P")
T = TypeVar("T")


PATIENCE = 0.05
"""Seconds after which a slow batch is overtaken, where the database runs several at once."""


class Store:
    """A path or a ``postgresql://`` URL, opened. Threads and tasks may share it."""

    def __init__(self, location: str | os.PathLike[str], *, create: bool = True) -> None:
        self.database = _open(location, create)
        self.name = self.database.name
        self.patience = None if self.database.serial else PATIENCE
        self._lock = threading.Lock()
        self._entries = count(1)
        self._start_batches()
        self._release = weakref.finalize(self, _release, self.database)
        _open_stores.add(self)
        try:
            self._upgrade()
        except BaseException:
            self.close()
            raise
        self.database.made()

    def _upgrade(self) -> None:
        found = self.transact(Mode.READ, migrations.version)
        if found == migrations.VERSION:
            return
        try:
            self.transact(Mode.SYNCED, migrations.migrate)
        except StoreError as error:
            if not found:
                raise
            raise StoreError(
                f"{error} It has to be upgraded from format {found} to {migrations.VERSION} "
                "before it can be read. Open it once as its owner, or open a copy."
            ) from error

    def _start_batches(self) -> None:
        self._writes = Batches(self.patience)
        # Beside other writers, only a transaction that does not write has one snapshot.
        self._reads = self._writes if self.database.serial else Batches(self.patience)

    def transact(
        self, mode: Mode, body: Callable[Concatenate[Tx, P], T], *args: P.args, **_: P.kwargs
    ) -> T:
        """Run ``body(tx, *args)`` in a transaction, and return its result."""
        result: T = self.run(Job(self, mode, body, args))
        return result

    def run(self, job: Job) -> Any:
        (self._writes if job.mode else self._reads).run((job,), self._execute)
        return job.outcome() if job.error or job.on_commit else job.result

    def run_all(self, jobs: Sequence[Job]) -> None:
        """Run jobs in as few commits as can be. Each keeps its own result or error."""
        if self._reads is not self._writes and (reads := [job for job in jobs if not job.mode]):
            self._reads.run(reads, self._execute)
            jobs = [job for job in jobs if job.mode]
        if jobs:
            self._writes.run(jobs, self._execute)

    def run_at_once(self, jobs: Sequence[Job]) -> bool:
        """Run brief jobs in this thread, unless that means waiting. False if any is not done."""
        database = self.database
        if not database.serial or any(job.mode is Mode.SYNCED for job in jobs):
            return False
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if not database.set_nonblocking(True):
                return False
            Attempts(database, jobs).finish()
        finally:
            database.set_nonblocking(False)
            self._lock.release()
        for job in jobs:
            if job.error and database.was_locked(job.error.__cause__):
                job.done, job.error = False, None
        return all(job.done for job in jobs)

    def eventually(
        self, body: Callable[Concatenate[Tx, P], object], *args: P.args, **_: P.kwargs
    ) -> None:
        """Commit ``body`` once the store works again, trying in the background while it is open."""
        this, token = weakref.ref(self), self.database.token

        def keep_trying() -> None:
            while (store := this()) and store.database.token == token:
                with suppress(StoreError):
                    store.run(Job(store, Mode.SYNCED, body, args))
                    return
                del store
                time.sleep(1)

        threading.Thread(target=keep_trying, name="lameduck-retry", daemon=True).start()

    def _execute(self, jobs: Sequence[Job]) -> None:
        if self.database.serial:
            with self._lock:
                Attempts(self.database, jobs).finish()
        else:
            Attempts(self.database, jobs).finish()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (self.database.error, OSError) as error:
                raise explained(self.database, error) from error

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
    if re.match(r"\s*postgres(ql)?://", text):
        from lameduck.store.postgres import Postgres

        return Postgres(text.strip(), create=create)
    # Taken for a path, these would put a password into a file's name.
    if start := re.match(r"\s*([\"']?[A-Za-z][\w+.:-]+://|(host|user|dbname|password) ?=)", text):
        raise StoreError(
            f"A store is a file's path or a postgresql:// URL. This one starts with {start[1]}"
        )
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
            store._start_batches()
            store.database.owners.clear()
            store.database.forked()
        store._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
