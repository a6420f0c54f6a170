"""Whether a step's code had reached something that writes unobserved.

That is a compiled driver, or a file or a pipe that was open already. The code is only read, after
a refusal.
"""

import inspect
import io
import os
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from traceback import walk_tb
from types import (
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any

from lameduck.capabilities.tools import Tool
from lameduck.effects.threads import is_installed, libraries
from lameduck.runs.admission import Unseen
from lameduck.runs.http.unseen import caches, noting
from lameduck.runs.http.unseen.bytecode import Parameter, UsedName, calls_up_to, names_up_to
from lameduck.runs.http.unseen.statements import ORMS, only_reads

_TAKE_SQL = (
    *("MySQLdb", "aiosqlite", "oracledb", "psycopg", "psycopg2", "psycopg_pool", "pymssql"),
    *("pyodbc", "sqlite3"),
)
"""Through these, code only reads if all that it gives to `_EXECUTES` is a query."""
_EXECUTES = {"execute", "execute_fetchall", "read_sql", "read_sql_query"}
_WRITES_OTHERWISE = {
    *("backup", "blobopen", "callfunc", "callproc", "copy_expert", "copy_from", "execute_batch"),
    *("execute_values", "executemany", "executescript", "lobject", "to_sql", "write_database"),
    "write_row",
}
_GOES_BENEATH_AN_ORM = {"dbapi_connection", "driver_connection", "raw_connection"}
_DRIVERS = tuple(
    f"{name}."
    for name in (
        *_TAKE_SQL,
        *("asyncpg", "django.db", "duckdb", "lmdb", "peewee", "shelve", "sqlalchemy"),
        *("confluent_kafka", "curl_cffi", "grpc", "pycurl", "zmq"),
        *("aerospike", "couchbase", "ctypes", "dbm", "deltalake", "h5py", "ibm_db", "lancedb"),
        *("mariadb", "mmap", "obstore", "plyvel", "pygit2", "pymqi", "rocksdict"),
        # These talk to a process that is running already.
        *("asyncio.subprocess", "concurrent.futures.process", "fastmcp.client", "mcp.client"),
        *("multiprocessing.connection", "multiprocessing.pool", "multiprocessing.queues"),
        "playwright",
    )
)
_FILE = "a file or a pipe that was open"
_READABLE_FILE = "a file or a process that was open"
"""It may be there only to be read, as for an upload."""
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_WRITES_A_FILE = {"communicate", "copyfileobj", "dump", "print", "write", "writelines"}
_CSV_WRITES = {"writeheader", "writerow", "writerows"}
_LEAD_NOWHERE = (NoneType, MethodDescriptorType, WrapperDescriptorType)
_NO_OBJECTS = (ModuleType, FunctionType, type)
_HOLD_NO_WORK = (*noting.HARMLESS, "lameduck.", "asyncio.", "tempfile.", "types.", "argparse.")
_CALLED_WITHOUT_A_NAME = [
    f"__{name}__" for name in ("call", "enter", "exit", "getattr", "getitem", "setitem")
]
_MOST_VALUES = 2000
_MOST_ITEMS = 32
_DEEPEST_IN_A_LIBRARY = 3


def reached(function: object, error: BaseException, unseen: Unseen) -> str | None:
    """What the tool's code may have written through, up to where it raised."""
    tool = inspect.unwrap(function) if isinstance(function, FunctionType | MethodType) else None
    search = _CodeSearch(home=getattr(getattr(tool, "__code__", None), "co_filename", None))
    for frame, line in walk_tb(error.__traceback__):
        namespace = {**frame.f_globals, **frame.f_locals}
        search.read(frame.f_code, namespace, up_to=line or sys.maxsize)
    if not search.codes:  # It returned the refusal.
        search.values.append(function)
    found = {one for one, value in search.drivers() if not search.is_a_cache(unseen, one, value)}
    names = search.names
    if names.isdisjoint(_GOES_BENEATH_AN_ORM):
        found -= unseen.watched.intersection(ORMS)
    if names.isdisjoint(_WRITES_A_FILE | _CSV_WRITES):
        found.discard(_READABLE_FILE)
    copies = {"copy", "write"} <= names  # As with psycopg's COPY.
    if not copies and names.isdisjoint(_WRITES_OTHERWISE) and search.only_queries():
        found -= set(_TAKE_SQL)
    return min(found, default=None)


class _CodeSearch:
    """Follows the names in the user's code from value to value. No property is evaluated."""

    def __init__(self, home: str | None) -> None:
        self._home = home
        """The tool's file, which is the user's even if it is installed among libraries."""
        self.codes: set[CodeType] = set()
        self.values: list[object] = []
        self.names = set(_CALLED_WITHOUT_A_NAME)
        self._calls: list[UsedName] = []

    def read(self, code: CodeType, namespace: Mapping[str, Any], up_to: int = sys.maxsize) -> None:
        ours = str(namespace.get("__name__")).partition(".")[0] == "lameduck"
        foreign = code.co_filename != self._home and code.co_filename.startswith(libraries())
        if not (ours or foreign or code in self.codes):
            self.codes.add(code)
            names = names_up_to(code, up_to)
            self.names |= names
            self._calls += calls_up_to(code, up_to, namespace)
            self.values += (namespace[name] for name in names if name in namespace)
            imported = (name for name in names if f"{name}.".startswith(_DRIVERS))
            self.values += map(sys.modules.get, imported)

    def only_queries(self) -> bool:
        """Whether it executes some SQL, and all of that can be read here and only reads."""
        executes, given = [(name, 0) for name in _EXECUTES], []
        for name, place in executes:  # It grows: a function that passes SQL on executes it too.
            uses = [one for one in self._calls if one.name == name]
            if not uses and name not in _EXECUTES:
                return False
            for caller, sql in ((use.caller, one) for use in uses for one in use.argument(place)):
                if isinstance(sql, Parameter):
                    executes += {(caller, sql.place)} - set(executes)
                else:
                    given.append(sql)
        return bool(given) and all(map(only_reads, given))

    def is_a_cache(self, unseen: Unseen, driver: str, value: object) -> bool:
        if type(value) in _FILES and isinstance(name := getattr(value, "name", None), str):
            return caches.is_in_a_cache(caches.full(name))
        if driver not in caches.OPENED_BY:
            return False
        if not isinstance(value, _NO_OBJECTS):
            return caches.is_a_cache(unseen, driver, value)
        # A second place that opens one may have done so before the step.
        places = sum(one.name == caches.OPENED_BY[driver] for one in self._calls)
        return places == 1 and caches.opened_only_caches(unseen, driver)

    def drivers(self) -> list[tuple[str, object]]:
        followed: dict[int, set[str]] = {}
        found: list[tuple[str, object]] = []
        known = -1
        # A function that is found late may name an attribute of a value that was found early.
        while known < len(self.names):
            known = len(self.names)
            for value in islice(self.values, _MOST_VALUES):
                if id(value) not in followed:
                    followed[id(value)] = set()
                    if driver := _driver_of(value):
                        found.append((driver, value))
                    self._open(value)
                # Ours lead to the store's own connections. A user's model has methods to follow.
                if not str(_home_of(value)).startswith(("lameduck.", *_DRIVERS)):
                    names = self.names - followed[id(value)]
                    followed[id(value)] |= names
                    held = [inspect.getattr_static(value, name, None) for name in names]
                    self.values += (one for one in held if type(one) not in _LEAD_NOWHERE)
                    if FunctionType in map(type, held):  # One of its methods is called.
                        found += _held_by_a_library(value, _DEEPEST_IN_A_LIBRARY)
        return found

    def _open(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            own = value.__code__.co_varnames + value.__code__.co_cellvars
            namespace = {name: one for name, one in value.__globals__.items() if name not in own}
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # Not assigned yet.
                    namespace[name] = cell.cell_contents
            self.read(value.__code__, namespace)
            self.values.append(vars(value).get("__wrapped__"))
        elif kind is MethodType:
            self.values += (value.__func__, value.__self__)
        elif kind is partial:
            self.values += (value.func, *value.args, *value.keywords.values())
        elif kind in (staticmethod, classmethod):
            self.values.append(value.__func__)
        elif kind is property:
            self.values.append(value.fget)
        elif kind is Tool:
            self.values.append(value.function)
        elif kind in (dict, list, tuple):
            self.values += islice(value.values() if kind is dict else value, _MOST_ITEMS)


def _held_by_a_library(value: Any, depth: int) -> Iterator[tuple[str, object]]:
    """An installed library's code is not read, so all that its object holds may have been used."""
    home = _home_of(value)
    is_an_object = not issubclass(type(value), _NO_OBJECTS) and is_installed(home)
    if not (depth and is_an_object) or home.startswith(_HOLD_NO_WORK):
        return
    with suppress(AttributeError, TypeError):
        for held in list(object.__getattribute__(value, "__dict__").values()):
            if issubclass(type(held), _NO_OBJECTS):
                continue
            if driver := _driver_of(held):
                yield _FILE if driver == _READABLE_FILE else driver, held
            else:
                yield from _held_by_a_library(held, depth - 1)


def _home_of(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return f"{vars(value).get('__name__')}."
    return f"{(value if kind is FunctionType or issubclass(kind, type) else kind).__module__}."


def _driver_of(value: Any) -> str | None:
    kind = type(value)
    if _is_open_for_writing(value):
        is_write_only = kind in _FILES and not value.readable()
        return _FILE if is_write_only else _READABLE_FILE
    lineage = value.__mro__ if issubclass(kind, type) else kind.__mro__
    modules = [_home_of(value), *(f"{one.__module__}." for one in lineage)]
    if modules[0] in ("_dbm.", "_gdbm."):
        return "dbm"
    if "multiprocessing.pool." in modules and kind.__name__ == "ThreadPool":
        return None
    found = (one for one in _DRIVERS for module in modules if module.startswith(one))
    return next(found, "").rstrip(".") or None


def _is_open_for_writing(value: Any) -> bool:
    """Not the terminal's streams, a buffer in memory, or a file that is closed or has no name."""
    kind = type(value)
    if value is os.write or (kind.__module__ in ("csv", "_csv") and hasattr(kind, "writerow")):
        return True
    if issubclass(kind, subprocess.Popen):
        return vars(value).get("stdin") is not None
    if kind in _FILES and value is not sys.stdout and value is not sys.stderr:
        with suppress(OSError, ValueError):
            found = os.fstat(value.fileno())
            has_no_name = stat.S_ISREG(found.st_mode) and not found.st_nlink
            return bool(value.writable()) and value.fileno() > 2 and not has_no_name
    return False
