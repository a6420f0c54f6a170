"""The folder beside a SQLite store, with a locked file for each process that lives."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from lameduck.errors import StoreError
from lameduck.store.files.locks import lock_whole


class OwnerFiles:
    def __init__(self, store: Path) -> None:
        self._store = store
        self.folder = Path(f"{store}-owners")
        self.mark = self.folder / "store-was-made"
        self._close: Callable[[], None] | None = None

    def hold(self, token: str, wait: float) -> None:
        """Lock an empty database, until `close` or the end of the process."""
        file = self._create(self.folder / token)
        if lock_whole(file):
            self._close = lambda: os.close(file)
        else:
            os.close(file)
            held = connect(self.folder / token, wait)
            held.execute("PRAGMA journal_mode = OFF")
            held.execute("BEGIN EXCLUSIVE")
            self._close = held.close
        self._sweep()

    def close(self) -> None:
        close, self._close = self._close, None
        if close:
            close()

    def set_mark(self) -> None:
        with suppress(OSError):  # A store that cannot be written can still be read.
            if not self.mark.exists():
                os.close(self._create(self.mark))

    def is_held(self, token: str) -> bool:
        path = self.folder / token
        try:
            with closing(connect(path, 0)) as connection:
                connection.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            if is_busy(error):
                return True
            if path.exists():
                raise StoreError(
                    f"{path} cannot be opened, so it is not known whether the process that made "
                    "it still runs. Give the file to the store's owner, with chown."
                ) from error
        return False

    def _create(self, path: Path) -> int:
        with suppress(FileExistsError):
            self.folder.mkdir(0o700)
            if sys.platform != "win32":
                folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                self._share(folder, is_folder=True)
                os.close(folder)
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self._share(file, is_folder=False)
        return file

    def _share(self, file: int, *, is_folder: bool) -> None:
        """Whoever may use the store may use this, even if root or another user made it."""
        if sys.platform == "win32":
            return
        with suppress(OSError):
            store = self._store.stat()
            mode = store.st_mode & 0o666 | 0o600
            os.fchmod(file, mode | (mode & 0o444) >> 2 if is_folder else mode)
            os.fchown(file, store.st_uid if os.geteuid() == 0 else -1, store.st_gid)

    def _sweep(self) -> None:
        for path in set(self.folder.iterdir()) - {self.mark}:
            with suppress(OSError, StoreError, sqlite3.Error):
                # A new file may not be locked yet.
                if path.stat().st_mtime < time.time() - 3600 and not self.is_held(path.name):
                    path.unlink()


def connect(path: Path, wait: float) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        timeout=wait,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
        uri=True,
    )


def is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")
