"""Whether a step's code had reached a driver that is compiled, and so sends unobserved.

The code is only read, after a refusal. It cannot be told whether the driver read or wrote.
"""

import dis
import inspect
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from traceback import walk_tb
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lameduck.capabilities.tools import Tool

_DRIVERS = (
    "MySQLdb.",
    "asyncpg.",
    "aiosqlite.",
    "confluent_kafka.",
    "django.db.",
    "duckdb.",
    "grpc.",
    "oracledb.",
    "peewee.",
    "psycopg.",
    "psycopg2.",
    "psycopg_pool.",
    "pymssql.",
    "pyodbc.",
    "sqlalchemy.",
    "sqlite3.",
    "zmq.",
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MOST_VALUES = 2000
_MOST_ITEMS = 32


def reached(function: object, error: BaseException) -> str | None:
    """The name of a driver that the tool's code refers to, up to where it raised."""
    tool = inspect.unwrap(function) if isinstance(function, FunctionType | MethodType) else None
    search = _CodeSearch(home=getattr(getattr(tool, "__code__", None), "co_filename", None))
    for frame, line in walk_tb(error.__traceback__):
        namespace = {**frame.f_globals, **frame.f_locals}
        search.read(frame.f_code, namespace, up_to=line or sys.maxsize)
    if not search.codes:  # It returned the refusal.
        search.values.append(function)
    return search.driver()


class _CodeSearch:
    """Follows the names in the user's code from value to value. No property is evaluated."""

    def __init__(self, home: str | None) -> None:
        self._home = home
        """The tool's file, which is the user's even if it is installed among libraries."""
        self.codes: set[CodeType] = set()
        self.values: list[object] = []
        self._names: set[str] = set()

    def read(self, code: CodeType, namespace: Mapping[str, Any], up_to: int = sys.maxsize) -> None:
        ours = str(namespace.get("__name__")).partition(".")[0] == "lameduck"
        foreign = code.co_filename != self._home and code.co_filename.startswith(_LIBRARIES)
        if not (ours or foreign or code in self.codes):
            self.codes.add(code)
            names = _names_up_to(code, up_to)
            self._names |= names
            self.values += (namespace[name] for name in names if name in namespace)
            imported = (name for name in names if f"{name}.".startswith(_DRIVERS))
            self.values += map(sys.modules.get, imported)

    def driver(self) -> str | None:
        followed: dict[int, set[str]] = {}
        known = -1
        # A function that is found late may name an attribute of a value that was found early.
        while known < len(self._names):
            known = len(self._names)
            for value in islice(self.values, _MOST_VALUES):
                if id(value) not in followed:
                    followed[id(value)] = set()
                    if driver := _driver_of(value):
                        return driver
                    self._open(value)
                # Ours lead to the store's own connections.
                if not str(type(value).__module__).startswith("lameduck."):
                    names = self._names - followed[id(value)]
                    followed[id(value)] |= names
                    found = (inspect.getattr_static(value, name, None) for name in names)
                    self.values += (one for one in found if one is not None)
        return None

    def _open(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            namespace = dict(value.__globals__)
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


def _names_up_to(code: CodeType, line: int) -> frozenset[str]:
    """What the code uses up to a line, or to the end of a loop that the line is in."""
    steps = [(one, one.positions and one.positions.lineno) for one in dis.get_instructions(code)]
    lines = {one.offset: at or 0 for one, at in steps}
    for one, at in steps:
        is_loop = "BACKWARD" in one.opname and one.opname != "JUMP_BACKWARD_NO_INTERRUPT"
        if is_loop and at and lines[one.argval] <= line < at:
            line = at
    names: set[str] = set()
    for one, at in steps:
        if at is None or at > line:
            continue
        if isinstance(one.argval, CodeType):
            names |= _names_up_to(one.argval, sys.maxsize)
        elif one.opname == "IMPORT_NAME":
            names.add(one.argval)
        elif "LOAD" in one.opname and one.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
            used = one.argval if isinstance(one.argval, tuple) else (one.argval,)
            names.update(name for name in used if isinstance(name, str))
    return frozenset(names)


def _driver_of(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, ModuleType):
        modules = [vars(value).get("__name__")]
    elif kind is FunctionType:
        modules = [value.__module__]
    else:
        lineage = value.__mro__ if issubclass(kind, type) else kind.__mro__
        modules = [one.__module__ for one in lineage]
    found = (one for one in _DRIVERS for module in modules if f"{module}.".startswith(one))
    return next(found, "").rstrip(".") or None
