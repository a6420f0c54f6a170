"""The program whose run ``values_1`` holds: Lameduck's own values as results, arguments and state.

The first release wrote it, by ``python -m tests.formats.values NAME...`` with their stored names.
"""

import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from enum import Enum
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import lameduck
from lameduck.testing import ManualClock
from tests.formats.public_values import is_value
from tests.formats.work import THEN

STORE = Path(__file__).with_name("values_1") / "store.sqlite"
calls = []


def example(kind):
    """A value of a type, with every field filled that its class will take."""
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return example(inner[0])
    if origin is Literal:
        return inner[0]
    if not isinstance(origin, type):
        return "text"
    if issubclass(origin, Enum):
        return next(iter(origin))
    if is_value(origin):
        return _record(origin)
    if inner and hasattr(origin, "keys"):
        return {example(inner[0]): example(int if origin is Counter else inner[1])}
    if inner:
        items = [example(one) for one in inner if one is not ...]
        return origin(items) if origin in (tuple, set, frozenset) else items
    return {int: 3, float: 0.5, bool: True, datetime: THEN, bytes: b"\xff"}.get(origin, "text")


def _record(kind):
    fields = {name: example(hint) for name, hint in get_type_hints(kind).items()}
    with suppress(ValueError, TypeError):
        return kind(**fields)
    checked = {"Rule": {"kind": "denied", "status": 403}, "Standing": {"remaining": 3}}
    return kind(**checked.get(kind.__name__, {}))


def make(name):
    calls.append(name)
    kind = resolve_name(f"lameduck.{name}")
    return list(kind) if issubclass(kind, Enum) else [example(kind)]


def take(values):
    calls.append(values)


def work(store, names):
    """Per name, what its step returned, and what the run had saved before it was entered."""
    results = {}
    with lameduck.Guard(store, clock=ManualClock(THEN)) as guard, guard.run("values") as run:
        saved = dict(run.saved)
        for name in names:
            results[name] = run.step(f"make {name}", lameduck.tool("values")(make), name)
            run.step(f"take {name}", lameduck.tool("values")(take), results[name])
            if name not in saved:
                run.save(name, results[name])
    return results, saved


if __name__ == "__main__":
    STORE.parent.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        work(f"{scratch}/made.db", sys.argv[1:])
        with closing(sqlite3.connect(f"{scratch}/made.db")) as made:
            made.execute("VACUUM INTO ?", [str(STORE)])
