"""The SQLite dialect."""

import os
import sqlite3
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from lameduck.errors import StoreError
from lameduck.store.database import Database, Mode, Row, Tx
from lameduck.store.files.locks import NO_TURN, ConnectionLocks, Turn, alone_in
from lameduck.store.files.owners import OwnerFiles, connect, is_busy
from lameduck.store.home import make_private_folder

LOCK_WAIT = 30.0
"""Seconds to wait for another process's transaction."""

_NONBLOCKING = ("PRAGMA busy_timeout = 0", "PRAGMA wal_autocheckpoint = 0")
_BLOCKING = (f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}", "PRAGMA wal_autocheckpoint = 1000")

_INTENT = Mode.INTENT
_SYNCING = {False: "PRAGMA synchronous = NORMAL", True: "PRAGMA synchronous = FULL"}

_CAUSES = {
    "SQLITE_FULL": "is on a full disk. Free some space",
    "SQLITE_READONLY": "cannot be written. Check its permissions and those of its folder",
    "SQLITE_CANTOPEN": "cannot be opened. Check its permissions and those of its folder",
    "SQLITE_NOTADB": "is not a Lameduck store, or is corrupt",
    "SQLITE_CORRUPT": "is corrupt. Restore it from a backup",
    "SQLITE_BUSY": "is locked by another process",
    "SQLITE_IOERR_SHORT_READ": "is corrupt: its end is missing. Restore it from a backup",
    "SQLITE_IOERR": "cannot be read or written. The disk may be full or failing",
}

# The driver looks for an adapter for each of these values, and is slow to find that there is none.
sqlite3.adapters.setdefault((bytes, sqlite3.PrepareProtocol), bytes)
sqlite3.adapters.setdefault((type(None), sqlite3.PrepareProtocol), dict[None, None]().get)


class SqliteTx(Tx):
    database: "Sqlite"

    _sent = False

    def __init__(
        self, database: "Sqlite", mode: Mode, cursor: sqlite3.Cursor, syncs_after: bool
    ) -> None:
        Tx.__init__(self, database, mode)
        self._cursor = cursor
        self._changes = cursor.connection.total_changes if syncs_after else None
        """If it has to sync the log once it has made more changes than these."""

    def all(self, sql: str, *values: object) -> list[Row]:
        return self._cursor.execute(sql, values).fetchall()

    def do(self, sql: str, *values: object) -> None:
        self._cursor.execute(sql, values)

    def lock(self, name: str, *, shared: bool = False) -> None:
        """BEGIN IMMEDIATE has locked everything."""

    def now(self) -> int:
        return time.time_ns() // 1000

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.all("SELECT name FROM pragma_table_info(?)", table)]

    def make_room(self) -> None:
        if self.database.owner_files.mark.exists():
            raise StoreError(
                f"The store {self.database.name} was emptied, so work that it recorded could be "
                "repeated. Restore it from a backup, or delete the file to start afresh."
            )

    def token_is_held(self, token: str) -> bool:
        return token.isalnum() and self.database.owner_files.is_held(token)

    def send(self) -> None:
        self.in_doubt = True
        self._cursor.execute("COMMIT")
        self._sent = True
        self.database.turn.end()
        if self._changes == self._cursor.connection.total_changes:
            self._changes = None

    def commit(self) -> None:
        if not self._sent:
            self.send()
        if self._changes is not None:
            self.database.sync_log()

    def rollback(self) -> None:
        try:
            if not self._sent:
                self._cursor.connection.rollback()
        finally:
            self.database.turn.end()


class Sqlite(Database):
    error = sqlite3.Error
    serial = True
    stamp = horizon = "(SELECT coalesce(max(stamp), 0) + 1 FROM demand)"

    def __init__(self, location: str | os.PathLike[str], *, create: bool) -> None:
        super().__init__()
        self.path = Path(location).expanduser().resolve()
        self.name = str(self.path)
        self.owner_files = OwnerFiles(self.path)
        self.locks = ConnectionLocks(self.path)
        self.turn = NO_TURN
        self._cursor: sqlite3.Cursor | None = None
        self._syncs: bool | None = None
        self._nonblocking = self._is_nonblocking = False
        self._unblocked = 0
        if self.path.is_dir():
            raise StoreError(f"The store {self.name} is a folder. Name a file in it.")
        if not self.path.exists():
            if not create:
                raise StoreError(f"There is no store at {self.name}.")
            self._create()
        elif not self.path.stat().st_size:
            self.path.chmod(0o600)

    def _create(self) -> None:
        make_private_folder(self.path.parent)
        with alone_in(self.path.parent, LOCK_WAIT):
            if self.path.exists():
                return
            # A deleted store's connections may still be using its log.
            for left in (self.owner_files.mark, f"{self.path}-wal", f"{self.path}-shm"):
                with suppress(FileNotFoundError, PermissionError):
                    os.unlink(left)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def identity(self) -> Hashable:
        file = self.path.stat()
        return self.path, file.st_dev, file.st_ino

    def was_removed(self) -> bool:
        # A new file may get the number of a deleted one that nobody has open.
        token = self.token
        return token is not None and not (self.owner_files.folder / token).exists()

    def begin(self, mode: Mode, failed: Tx | None = None) -> Tx:
        cursor = self._ready()
        # Intents and outcomes take turns, and a PRAGMA between them is parsed anew each time.
        syncs_after = mode is _INTENT and self.locks.sync_log is not None
        if mode and (syncs := mode >= _INTENT and not syncs_after) is not self._syncs:
            self._set_syncing(cursor, syncs)
        try:
            self._take_turn(self.locks.writing if mode else self.locks.reading)
            cursor.execute("BEGIN IMMEDIATE" if mode else "BEGIN")
            return SqliteTx(self, mode, cursor, syncs_after)
        except BaseException:
            cursor.connection.rollback()
            self.turn.end()
            raise

    def begin_nonblocking(self, mode: Mode) -> Tx | None:
        try:
            return self.begin(mode) if self._nonblocking and self.locks.sync_log else None
        except sqlite3.Error:
            return None

    def sync_log(self) -> None:
        if self._cursor is None:  # A fork has closed it since the commit.
            self._connect()
        assert self.locks.sync_log
        self.locks.sync_log()

    def _set_syncing(self, cursor: sqlite3.Cursor, syncs: bool) -> None:
        self._syncs = None
        cursor.execute(_SYNCING[syncs])
        self._syncs = syncs

    def _take_turn(self, turn: Turn) -> None:
        self.turn = turn
        try:
            turn.take()
        except BlockingIOError:
            if self._nonblocking:
                raise _locked() from None
            writes = turn is self.locks.writing
            try:
                turn.take_within(LOCK_WAIT if writes else 1)
            except BlockingIOError:
                if writes:  # Beside a frozen checkpoint, reads go on under SQLite's own lock.
                    raise _locked() from None

    def _ready(self) -> sqlite3.Cursor:
        cursor = self._cursor or self._connect()
        if cursor.connection.in_transaction:  # An interrupt came between BEGIN and the body.
            cursor.connection.rollback()
            self.turn.end()
        if self._nonblocking is not self._is_nonblocking:
            for setting in _NONBLOCKING if self._nonblocking else _BLOCKING:
                cursor.execute(setting).fetchall()
            self._is_nonblocking = self._nonblocking
        return cursor

    def _connect(self) -> sqlite3.Cursor:
        self._syncs, self._is_nonblocking = None, False
        try:
            self.locks.before_connecting(LOCK_WAIT)
            cursor = self._cursor = connect(self.path, LOCK_WAIT).cursor()
            self._set_up(cursor)
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise _locked() from None
            raise
        return cursor

    def _set_up(self, cursor: sqlite3.Cursor) -> None:
        tables = {name for (name,) in cursor.execute("SELECT name FROM sqlite_master")}
        if tables and not {"meta", "receipts"} <= tables:
            raise StoreError(f"{self.name} is another program's database. Name another file.")
        # Two processes that turn a new file to WAL fail at once instead of waiting.
        give_up = time.monotonic() + LOCK_WAIT
        while True:
            try:
                ((journal,),) = cursor.execute("PRAGMA journal_mode = WAL").fetchall()
                break
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.005)
        for setting in ("synchronous = NORMAL", "fullfsync = ON", "secure_delete = ON"):
            cursor.execute(f"PRAGMA {setting}").fetchall()
        if journal == "wal":
            cursor.execute("PRAGMA user_version").fetchall()  # The first read makes its files.
            self.locks.after_connecting(LOCK_WAIT)

    def set_nonblocking(self, nonblocking: bool) -> bool:
        # Now and then a transaction has to block, or the log would never be checkpointed.
        self._unblocked += nonblocking
        self._nonblocking = nonblocking and self._cursor is not None and self._unblocked % 101 > 0
        return self._nonblocking

    def was_locked(self, error: BaseException | None) -> bool:
        return isinstance(error, sqlite3.OperationalError) and is_busy(error)

    def hold(self) -> str:
        if self.token is None:
            token = os.urandom(8).hex()
            self.owner_files.hold(token, LOCK_WAIT)
            self.token = token
        return self.token

    def made(self) -> None:
        self.owner_files.set_mark()

    def translate(self, schema: str) -> str:
        return schema

    def passing(self, error: Exception) -> bool:
        return False

    def explain(self, error: Exception) -> str:
        name = getattr(error, "sqlite_errorname", "")
        cause = next((cause for code, cause in _CAUSES.items() if name.startswith(code)), "failed")
        return f"{cause} ({error})"

    def erase(self) -> None:
        cursor = self._ready()
        try:
            self._take_turn(self.locks.writing)
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self.turn.end()

    def compact(self) -> None:
        """``secure_delete`` misses the copies that rows leave behind when pages are split."""
        cursor = self._ready()
        try:
            self._take_turn(self.locks.writing)
            self._set_syncing(cursor, syncs=True)
            cursor.execute("VACUUM")
            ((busy, _, _),) = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self.turn.end()
        if busy:
            raise StoreError(
                f"The rows are deleted, but another program is reading {self.name}, so its log "
                "still holds them. Erase again when that has ended."
            )

    def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        self.turn = NO_TURN
        with self.locks.closing():
            if cursor:
                cursor.close()  # Its last statement would keep the files open.
                cursor.connection.close()

    def let_go(self) -> None:
        token = self.token
        self.forked()
        if token:
            with suppress(OSError):
                (self.owner_files.folder / token).unlink()

    def forked(self) -> None:
        self.owner_files.close()
        self.token = None


def _locked() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorname = "SQLITE_BUSY"
    return error
