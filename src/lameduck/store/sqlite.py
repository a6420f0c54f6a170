"""The SQLite dialect."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from lameduck.errors import StoreError
from lameduck.store.database import Database, Mode, Row, Tx
from lameduck.store.home import make_private_folder

LOCK_WAIT = 30.0
"""Seconds to wait for another process's transaction."""

_NONBLOCKING = ("PRAGMA busy_timeout = 0", "PRAGMA wal_autocheckpoint = 0")
_BLOCKING = (f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}", "PRAGMA wal_autocheckpoint = 1000")

_LEVELS = {Mode.WRITE: "PRAGMA synchronous = NORMAL", Mode.SYNCED: "PRAGMA synchronous = FULL"}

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


class SqliteTx(Tx):
    database: "Sqlite"

    def __init__(self, database: "Sqlite", mode: Mode, cursor: sqlite3.Cursor) -> None:
        Tx.__init__(self, database, mode)
        self._cursor = cursor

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
        if self.database.mark.exists():
            raise StoreError(
                f"The store {self.database.name} was emptied, so work that it recorded could be "
                "repeated. Restore it from a backup, or delete the file to start afresh."
            )

    def token_is_held(self, token: str) -> bool:
        return token.isalnum() and _is_locked(self.database.owners_folder / token)

    def commit(self) -> None:
        self.in_doubt = True
        self._cursor.execute("COMMIT")

    def rollback(self) -> None:
        self._cursor.connection.rollback()


class Sqlite(Database):
    error = sqlite3.Error
    serial = True
    stamp = horizon = "(SELECT coalesce(max(stamp), 0) + 1 FROM demand)"

    def __init__(self, location: str | os.PathLike[str], *, create: bool) -> None:
        super().__init__()
        self.path = Path(location).expanduser().resolve()
        self.name = str(self.path)
        self.owners_folder = Path(f"{self.path}-owners")
        self.mark = self.owners_folder / "store-was-made"
        self._cursor: sqlite3.Cursor | None = None
        self._level: Mode | None = None
        self._nonblocking = self._is_nonblocking = False
        self._unblocked = 0
        self._held: sqlite3.Connection | None = None
        if self.path.is_dir():
            raise StoreError(f"The store {self.name} is a folder. Name a file in it.")
        if not self.path.exists():
            if not create:
                raise StoreError(f"There is no store at {self.name}.")
            make_private_folder(self.path.parent)
            self.mark.unlink(missing_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        elif not self.path.stat().st_size:
            self.path.chmod(0o600)

    def begin(self, mode: Mode, failed: Tx | None = None) -> Tx:
        cursor = self._ready()
        if mode and mode is not self._level:
            self._level = None
            cursor.execute(_LEVELS[mode])
            self._level = mode
        cursor.execute("BEGIN IMMEDIATE" if mode else "BEGIN")
        return SqliteTx(self, mode, cursor)

    def _ready(self) -> sqlite3.Cursor:
        cursor = self._cursor or self._connect()
        if cursor.connection.in_transaction:  # An interrupt came between BEGIN and the body.
            cursor.connection.rollback()
        if self._nonblocking is not self._is_nonblocking:
            for setting in _NONBLOCKING if self._nonblocking else _BLOCKING:
                cursor.execute(setting).fetchall()
            self._is_nonblocking = self._nonblocking
        return cursor

    def _connect(self) -> sqlite3.Cursor:
        cursor = _open(self.path, LOCK_WAIT).cursor()
        try:
            tables = {name for (name,) in cursor.execute("SELECT name FROM sqlite_master")}
            if tables and not {"meta", "receipts"} <= tables:
                raise StoreError(f"{self.name} is another program's database. Name another file.")
            # Two processes that turn a new file to WAL fail at once instead of waiting.
            give_up = time.monotonic() + LOCK_WAIT
            while True:
                try:
                    cursor.execute("PRAGMA journal_mode = WAL").fetchall()
                    break
                except sqlite3.OperationalError as error:
                    if not _busy(error) or time.monotonic() > give_up:
                        raise
                    time.sleep(0.005)
            for setting in ("synchronous = NORMAL", "fullfsync = ON", "secure_delete = ON"):
                cursor.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            cursor.connection.close()
            raise
        self._cursor, self._level, self._is_nonblocking = cursor, None, False
        return cursor

    def set_nonblocking(self, nonblocking: bool) -> bool:
        # Now and then a transaction has to block, or the log would never be checkpointed.
        self._unblocked += nonblocking
        self._nonblocking = nonblocking and self._cursor is not None and self._unblocked % 101 > 0
        return self._nonblocking

    def was_locked(self, error: BaseException | None) -> bool:
        return isinstance(error, sqlite3.OperationalError) and _busy(error)

    def hold(self) -> str:
        """Lock an empty database: a file lock that works everywhere and ends with the process."""
        if self.token is None:
            token = os.urandom(8).hex()
            make_private_folder(self.owners_folder)
            path = self.owners_folder / token
            path.touch(0o600)
            self._held = _open(path, LOCK_WAIT)
            self._held.execute("PRAGMA journal_mode = OFF")
            self._held.execute("BEGIN EXCLUSIVE")
            self.token = token
            self._sweep()
        return self.token

    def made(self) -> None:
        with suppress(OSError):  # A store that cannot be written can still be read.
            if not self.mark.exists():
                make_private_folder(self.owners_folder)
                self.mark.touch(0o600)

    def _sweep(self) -> None:
        for path in set(self.owners_folder.iterdir()) - {self.mark}:
            with suppress(OSError):
                # A new file may not be locked yet.
                if path.stat().st_mtime < time.time() - 3600 and not _is_locked(path):
                    path.unlink()

    def translate(self, schema: str) -> str:
        return schema

    def passing(self, error: Exception) -> bool:
        return False

    def explain(self, error: Exception) -> str:
        name = getattr(error, "sqlite_errorname", "")
        cause = next((cause for code, cause in _CAUSES.items() if name.startswith(code)), "failed")
        return f"{cause} ({error})"

    def erase(self) -> None:
        self._ready().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor:
            cursor.connection.close()

    def let_go(self) -> None:
        token = self.token
        self.forked()
        if token:
            with suppress(OSError):
                (self.owners_folder / token).unlink()

    def forked(self) -> None:
        if self._held:
            self._held.close()
        self._held = self.token = None


def _open(path: Path, wait: float) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        timeout=wait,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
        uri=True,
    )


def _busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")


def _is_locked(path: Path) -> bool:
    try:
        with closing(_open(path, 0)) as connection:
            connection.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        if _busy(error):
            return True
        if path.exists():
            raise
    return False
