"""Opening a store and running transactions on it."""

import os
import re
import weakref
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import Database, Mode, Tx
from lameduck.store.sqlite import Sqlite
from lameduck.store.transactions.batches import Job
from lameduck.store.transactions.connections import Connections, shared_connections

__all__ = ["Job", "Store"]

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    """A path or a ``postgresql://`` URL, opened. Threads and tasks may share it.

    With ``shared`` it uses the connections that the process has to that store. Without, it is
    as separate from the rest as another process would be.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, create: bool = True, shared: bool = False
    ) -> None:
        database = _open(location, create)
        self._connections = shared_connections(database) if shared else Connections(database)
        self.database = self._connections.database
        self.name = self.database.name
        self.patience = self._connections.patience
        self.run = self._connections.run
        self.run_all = self._connections.run_all
        self.run_at_once = self._connections.run_at_once
        self._owners: set[str] = set()
        weakref.finalize(self, self.database.owners.difference_update, self._owners)
        self._connections.join(self)
        try:
            self.database.reach(create=create)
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

    def transact(
        self, mode: Mode, body: Callable[Concatenate[Tx, P], T], *args: P.args, **_: P.kwargs
    ) -> T:
        """Run ``body(tx, *args)`` in a transaction, and return its result."""
        result: T = self.run(Job(self, mode, body, args))
        return result

    def eventually(
        self, body: Callable[Concatenate[Tx, P], object], *args: P.args, **_: P.kwargs
    ) -> None:
        """Commit ``body`` once the store works again, trying in the background while it is open."""
        self._connections.eventually(body, args)

    def new_owner(self) -> str:
        """A name that others see as alive until it is dropped or this process ends."""
        self._connections.join(self)
        owner = self._connections.new_owner()
        self._owners.add(owner)
        return owner

    def drop_owner(self, owner: str) -> None:
        self._owners.discard(owner)
        self.database.owners.discard(owner)

    def erase(self) -> None:
        """Remove the traces of deleted rows from the store's files."""
        self._connections.erase()

    def compact(self) -> None:
        """`erase`, leaving no stray copy. Writers wait for as long as it takes to copy the file."""
        self._connections.compact()

    def close(self) -> None:
        """Drop its owners. The connections are closed unless others use them."""
        for owner in self._owners.copy():
            self.drop_owner(owner)
        self._connections.leave(self)


def _open(location: str | os.PathLike[str], create: bool) -> Database:
    text = os.fspath(location)
    if re.match(r"\s*postgres(ql)?://", text):
        from lameduck.store.postgres import Postgres

        return Postgres(text.strip())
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
