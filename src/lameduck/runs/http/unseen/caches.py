"""Which files are in a cache, also those that sqlite3 or dbm write with no sign in Python."""

import os
import re
import sqlite3
import sys
from contextlib import closing, suppress
from functools import wraps
from importlib import import_module
from pathlib import PurePath
from typing import Any

from lameduck.runs.admission import Unseen
from lameduck.runs.http.unseen import noting

OPENED_BY = {"sqlite3": "connect", "shelve": "open", "dbm": "open"}
_FOLDER = re.compile(r"(?i)__pycache__|(?:.*[._-])?caches?")


def temporary_folder() -> str | None:
    """Asking `tempfile` for it could write a file."""
    folder = getattr(sys.modules.get("tempfile"), "tempdir", None)
    return full(folder) if folder else None


def full(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def is_in_a_cache(path: str) -> bool:
    # The program itself may live beneath a cache.
    around = [PurePath(os.getcwd()), PurePath(temporary_folder() or os.sep)]
    parents = PurePath(path).parents
    folders = [one for one in parents if not any(it.is_relative_to(one) for it in around)]
    return any(_FOLDER.fullmatch(folder.name) for folder in folders)


def opening(unseen: Unseen, driver: str, path: Any) -> None:
    if not noting.is_harmless():
        unseen.databases |= {(driver, is_in_a_cache(full(path)))}


def watch_dbm() -> None:
    dbm: Any = import_module("dbm")
    open_database = dbm.open

    @wraps(open_database)
    def opening_database(file: Any, *args: Any, **kwargs: Any) -> Any:
        database = open_database(file, *args, **kwargs)
        if unseen := noting.blank():
            opening(unseen, "dbm", file)
            unseen.handles |= {id(database)}
        return database

    dbm.open = opening_database


def watch_shelves() -> None:
    shelf = import_module("shelve").DbfilenameShelf
    start = shelf.__init__

    @wraps(start)
    def starting(self: object, filename: Any, *args: Any, **kwargs: Any) -> None:
        start(self, filename, *args, **kwargs)
        if unseen := noting.blank():
            opening(unseen, "shelve", filename)
            unseen.handles |= {id(self)}

    shelf.__init__ = starting


def opened_only_caches(unseen: Unseen, driver: str) -> bool:
    return (driver, True) in unseen.databases and (driver, False) not in unseen.databases


def is_a_cache(unseen: Unseen, driver: str, handle: object) -> bool:
    """Of a shelf, a connection or a cursor."""
    if isinstance(handle, sqlite3.Cursor):
        handle = handle.connection
    if isinstance(handle, sqlite3.Connection):
        with suppress(sqlite3.Error, TypeError), closing(sqlite3.Cursor(handle)) as cursor:
            files = [row[2] for row in cursor.execute("pragma database_list") if row[1] != "temp"]
            return all(file and is_in_a_cache(full(file)) for file in files)
    return id(handle) in unseen.handles and opened_only_caches(unseen, driver)
