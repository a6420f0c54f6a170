"""Locks on a SQLite store that belong to an open file, and not to the process.

SQLite's own are POSIX locks, which a process loses whenever any of its code closes the same file:
a backup, say, or a search of the folder. So each has a counterpart here that stays. The offsets
are those of https://sqlite.org/walformat.html#locks, so that every other SQLite honours them.
Windows needs none of this, as its locks belong to a handle.
"""

import errno
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

_CONNECTED = (0x40000002, 510)
"""Of the database. Whoever finds no reader here takes itself for the last, and deletes the log."""
_INDEX_IN_USE = (128, 1)
"""Of the ``-shm`` file. Whoever finds no reader here empties that file."""
_NO_CHECKPOINT = (123, 1)
"""Of the ``-shm`` file. A checkpoint changes the database only if it finds no reader here."""
_WHOLE = (0, 0)

if sys.platform != "win32":
    import fcntl

    _SET = 90 if sys.platform == "darwin" else getattr(fcntl, "F_OFD_SETLK", None)


def _request(kind: int, start: int, length: int) -> bytes:
    """A ``struct flock``."""
    if sys.platform == "darwin":
        return struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    return struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)


def _lock(file: int, kind: int, span: tuple[int, int]) -> bool:
    """False where the system has no such locks. Raises `BlockingIOError` if it is taken."""
    if _SET is None:
        return False
    try:
        fcntl.fcntl(file, _SET, _request(kind, *span))
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return False
    return True


def lock_whole(file: int) -> bool:
    """Keep out every SQLite until the file is closed. False if the system cannot."""
    return sys.platform != "win32" and _lock(file, fcntl.F_WRLCK, _WHOLE)


@contextmanager
def alone_in(folder: Path, wait: float) -> Iterator[None]:
    if sys.platform == "win32" or not os.access(folder, os.R_OK):
        yield
        return
    file = os.open(folder, os.O_RDONLY)
    try:
        _within(wait, fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _within(seconds: float, take: Callable[..., object], *args: object) -> None:
    """A blocking call has no time limit, and a frozen process would hold it up for good."""
    give_up, pause = time.monotonic() + seconds, 0.0005
    while True:
        try:
            take(*args)
            return
        except BlockingIOError:
            if time.monotonic() >= give_up:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


class Turn(NamedTuple):
    """A transaction's lock, as system calls that are ready to be made."""

    take: Callable[[], object]
    """Raises `BlockingIOError` if it is taken."""
    end: Callable[[], object]

    def take_within(self, seconds: float) -> None:
        _within(seconds, self.take)


NO_TURN = Turn(lambda: None, lambda: None)


class ConnectionLocks:
    """Those of one connection. A wait that is too long raises `BlockingIOError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: int | None = None
        self._index: int | None = None
        self._log: int | None = None
        self.writing = NO_TURN
        """On the log, which SQLite itself never locks. It covers the checkpoint after a commit.

        Before SQLite 3.51.3, a write during another connection's checkpoint could lose commits:
        https://sqlite.org/wal.html#walresetbug
        """
        self.reading = NO_TURN
        self.sync_log: Callable[[], None] | None = None
        """Takes all commits to the disk, as SQLite would. None where only SQLite can."""

    def before_connecting(self, wait: float) -> None:
        if sys.platform == "win32":
            return
        with suppress(FileNotFoundError, PermissionError):  # SQLite says it better.
            self._database = _borrow(self._path)
            # A file that has no log yet has to be locked whole to get one.
            if os.pread(self._database, 1, 18) == b"\2":
                _within(wait, _lock, self._database, fcntl.F_RDLCK, _CONNECTED)

    def after_connecting(self, wait: float) -> None:
        if sys.platform == "win32" or self._database is None:
            return
        _within(wait, _lock, self._database, fcntl.F_RDLCK, _CONNECTED)
        self._log = os.open(f"{self._path}-wal", os.O_RDONLY)
        if hasattr(os, "fdatasync"):
            self.sync_log = partial(os.fdatasync, self._log)
        self._index = _borrow(Path(f"{self._path}-shm"))
        _within(wait, _lock, self._index, fcntl.F_RDLCK, _INDEX_IN_USE)
        self.writing = Turn(
            take=partial(fcntl.flock, self._log, fcntl.LOCK_EX | fcntl.LOCK_NB),
            end=partial(fcntl.flock, self._log, fcntl.LOCK_UN),
        )
        if _SET is not None and _lock(self._index, fcntl.F_UNLCK, _NO_CHECKPOINT):
            change = partial(fcntl.fcntl, self._index, _SET)
            self.reading = Turn(
                take=partial(change, _request(fcntl.F_RDLCK, *_NO_CHECKPOINT)),
                end=partial(change, _request(fcntl.F_UNLCK, *_NO_CHECKPOINT)),
            )

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Around the closing of the connection, which folds the log in if it is the last."""
        files = [file for file in (self._database, self._index) if file is not None]
        try:
            with suppress(BlockingIOError):  # Then it is not the last.
                self.writing.take()
                for file in files:  # A new SQLite looks for other connections in both.
                    _lock(file, fcntl.F_UNLCK, _WHOLE)
            yield
        finally:
            self.writing.end()
            self.writing = self.reading = NO_TURN
            self.sync_log = None
            if self._log is not None:
                os.close(self._log)
            self._database = self._index = self._log = None
            for file in files:
                _lock(file, fcntl.F_UNLCK, _WHOLE)
                _spare[file] = self._path
            _close_spares()


_spare: dict[int, Path] = {}
"""Open files and their stores. To close one would drop the locks of the program's own sqlite3."""


def _borrow(path: Path) -> int:
    wanted = path.stat()
    for file in _spare.copy():
        with suppress(OSError):
            if os.path.samestat(os.fstat(file), wanted) and _spare.pop(file, None) is not None:
                return file
    return os.open(path, os.O_RDONLY)


def _close_spares() -> None:
    for file, store in _spare.copy().items():
        with suppress(OSError):
            in_use = os.fstat(file).st_nlink and os.path.exists(f"{store}-shm")
            if not in_use and _spare.pop(file, None) is not None:
                os.close(file)


def forked() -> None:
    """A child that used its parent's open files would share their locks."""
    while _spare:
        os.close(_spare.popitem()[0])
