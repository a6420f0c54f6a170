"""What a dialect provides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar

from lameduck.store.transactions import cancelling

Row = tuple[Any, ...]
P = ParamSpec("P")
T = TypeVar("T")
Repair = Callable[["Tx"], object]

RETRY_FOR = 30.0
"""Seconds for which a passing fault, such as a conflict or a restart, is tried again."""


class Mode(IntEnum):
    READ = 0
    WRITE = 1
    """Survives a killed process. A power cut may lose it, if that ends the process too."""
    INTENT = 2
    """On the disk before the transaction returns. Others may see it a moment before that."""
    SYNCED = 3
    """On the disk before anyone sees it."""


class WouldWait(Exception):
    """A non-blocking transaction would have to wait for the database."""


class Tx(ABC):
    """One transaction. SQL is written with ``?`` and means the same in both dialects.

    A body may be run again after a conflict or a neighbour's failure, so it changes nothing
    outside the store without saying how to take that back, in `on_rollback`.
    """

    cache: object = None
    """What the hints come from. It is replaced whenever the database may have crashed."""
    met_owner = False
    """It found another process alive, by a sign that outlasts a process for a moment."""
    stamped: tuple[str, str] | None = None
    """The quota that it stamped last, unless it has looked for changes since."""
    leaves_traces = False
    """It deleted what must not stay in the store's files either."""
    in_doubt = False
    """Its commit failed, and may yet have landed."""

    def __init__(self, database: "Database", mode: Mode) -> None:
        self.database = database
        self.mode = mode
        self.links: dict[str, tuple[int, str]] = {}
        """The last receipt of each chain that this transaction has looked at."""
        self.on_rollback: list[Callable[[], object]] = []
        self.on_commit: list[Callable[[], object]] = []
        """Called after the commit, with no lock held, by whoever asked for the transaction."""

    @cached_property
    def locked_standings(self) -> dict[str, dict[str, dict[tuple[str, str], Any]]]:
        """By capability and by the caller who asked, what `standings.locked` has read."""
        return {}

    @cached_property
    def most_reserved(self) -> dict[tuple[str, str | None], int]:
        """By quota and caller, what `demand.at_most` has read, with what was reserved since."""
        return {}

    @abstractmethod
    def all(self, sql: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def do(self, sql: str, *values: object) -> None:
        """Run a statement with no result. It may be held back until the next read or the commit."""

    @abstractmethod
    def lock(self, name: str, *, shared: bool = False) -> None:
        """Wait for other writers that locked ``name``, and keep them out until the commit.

        Like `do`, it may be held back until the next read. Locks may be taken in any order.
        """

    @abstractmethod
    def now(self) -> int:
        """The store's clock."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """The names of a table's columns. Empty if there is no such table."""

    @abstractmethod
    def token_is_held(self, token: str) -> bool:
        """Whether the process that took ``token`` still lives."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...

    def run(self, mode: Mode, body: Callable[..., T], args: tuple[Any, ...]) -> T:
        """Run one of the bodies that share this transaction."""
        return body(self, *args)

    def presume(self, likely: Row | None, sql: str, *values: object) -> Row | None:
        """`one`, which may return ``likely`` unread. If that was wrong, the body is run again."""
        return self.one(sql, *values)

    # Hints. Where a read costs a round trip, a dialect may answer from what this process last saw,
    # and have the server check that by the commit. SQLite always reads.

    def hinted_run(self, chain: str) -> tuple[str, str] | None:
        """The likely owner of a run whose next key is likely new, and the likely revision."""
        return None

    def hinted_revision(self) -> Row | None:
        return None

    def saw_run(self, chain: str, owner: str, *, exclusive: bool, replaying: bool) -> None:  # noqa: B027
        """``exclusive`` says that nobody takes the run from an owner that lives."""

    def saw_revision(self, revision: str) -> None:  # noqa: B027
        """Note the standings' revision, as it was read or written."""

    def forget_run(self, chain: str) -> None:  # noqa: B027
        """Its owner changes."""

    def last_receipt(self, chain: str, sql: str) -> Row | None:
        """`one`, for the query that finds where a chain ends."""
        return self.one(sql, chain)

    def presume_absent(self, name: object, sql: str, *values: object) -> None:
        """Have the body run again if a query finds a row. Only after a hint."""
        raise NotImplementedError

    def inserting(self, name: object, *, proof: Row | None = None) -> None:  # noqa: B027
        """An INSERT follows that fails if the row ``name`` is there, so that needs no other check.

        ``proof`` is the chain, number and digest of a receipt that no other transaction could
        write, which therefore shows whether this one was committed.
        """

    def send(self) -> int | None:
        """Start to commit. Returns a socket to watch until `answered`, if there is one."""
        return None

    def answered(self) -> bool | None:
        """None until `commit` need not wait for its answer, and then whether that is good."""
        return False

    def do_last(self, row: tuple[str, ...], sql: str, *values: object) -> None:
        """`do`, for a row that no lock guards and that the transaction does not read again.

        Such rows are written in the order of ``row``, each by the last statement given for it.
        """
        self.do(sql, *values)

    def if_lost(  # noqa: B027
        self, repair: Callable[Concatenate["Tx", P], object], *args: P.args, **_: P.kwargs
    ) -> None:
        """Say how to write this again if it is missing after the database has crashed.

        A database that can crash without this process syncs every WRITE that does not say.
        """

    def make_room(self) -> None:  # noqa: B027
        """Do what has to come before a new store's first table."""

    def has_table(self, name: str) -> bool:
        return bool(self.columns(name))

    def one(self, sql: str, *values: object) -> Row | None:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def among(self, sql: str, values: Sequence[object]) -> list[Row]:
        """`all`, with ``IN (*)`` for a list. Lists have two lengths, so statements are reused."""
        size, rows = 32 if len(values) > 1 else 1, []
        sql = sql.replace("IN (*)", f"IN ({', '.join('?' * size)})")
        for first in range(0, len(values), size):
            some = values[first : first + size]
            rows += self.all(sql, *some, *[some[0]] * (size - len(some)))
        return rows

    def value(self, sql: str, *values: object) -> Any:
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    def alive(self, owner: str | None) -> bool:
        if owner is None:
            return False
        token = owner.partition(":")[0]
        if token == self.database.token:
            return owner in self.database.owners
        return self.token_is_held(token)


class Database(ABC):
    """A store's connections, and the lock by which others see that this process lives."""

    name: str
    """Where it is, without credentials."""
    error: type[Exception]
    """The base of the driver's errors."""
    serial: bool
    """It runs one transaction at a time."""
    stamp: str
    """SQL for a number with which to mark a change in `demand`."""
    horizon: str
    """SQL for a number that is at most the `stamp` of any change which the query cannot see."""

    def __init__(self) -> None:
        self.token: str | None = None
        self.owners: set[str] = set()
        self.revised_at = 0.0
        """When this process last changed a standing, on the monotonic clock."""
        self.repairs: list[Repair] = []
        """For commits that may have been lost. They come before any other transaction."""

    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for those that may share their connections."""

    def was_removed(self) -> bool:
        """Whether what is at its address now is another store, in spite of `identity`."""
        return False

    def reach(self, *, create: bool) -> None:  # noqa: B027
        """Raise if there is nothing at its address that can be a store."""

    @abstractmethod
    def begin(self, mode: Mode, failed: Tx | None = None) -> Tx:
        """``failed`` is the last try at the same work."""

    @abstractmethod
    def hold(self) -> str:
        """Take `token` if it is not held yet, and return it."""

    @abstractmethod
    def translate(self, schema: str) -> str:
        """A schema statement in this dialect."""

    @abstractmethod
    def passing(self, error: Exception) -> bool:
        """Nothing was committed, and running the transaction again may work."""

    @abstractmethod
    def explain(self, error: Exception) -> str:
        """The cause of an error, in words that follow the store's name."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections. They open again when they are next needed."""

    @abstractmethod
    def let_go(self) -> None:
        """Give up `token`."""

    @abstractmethod
    def forked(self) -> None:
        """Forget, in a child process, what belongs to the parent."""

    def begin_nonblocking(self, mode: Mode) -> Tx | None:
        """A transaction that an event loop can run and `Tx.send`, if one is to be had at once."""
        return None

    def set_nonblocking(self, nonblocking: bool) -> bool:
        """Make the next transactions fail rather than wait for a lock or the disk, if it can."""
        return False

    def was_locked(self, error: BaseException | None) -> bool:
        return False

    def patiently(self, action: Callable[[], T]) -> T:
        """Try again for as long as what goes wrong is `passing`, up to `RETRY_FOR`."""
        give_up, pause = time.monotonic() + RETRY_FOR, 0.002
        while True:
            try:
                return action()
            except self.error as error:
                if not self.passing(error) or time.monotonic() > give_up or cancelling.overdue():
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 0.25)

    def note_revision(self) -> None:
        self.revised_at = time.monotonic()

    def made(self) -> None:  # noqa: B027
        """Note that the store has its tables, where their loss could pass for a new store."""

    def erase(self) -> None:  # noqa: B027
        """Remove the traces of deleted rows, as far as the database allows."""

    def compact(self) -> None:  # noqa: B027
        """Write the files anew from the live rows, where they are Lameduck's to write."""
