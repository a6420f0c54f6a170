"""What tells an object from another of its class, where it cannot be compared by its value.

That is its id, or else the `attributes` that say which one it is. No property is read, since one
may ask a database or a service.
"""

import inspect
import io
import os
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any, NamedTuple
from uuid import UUID

from lameduck.core.patterns import regex
from lameduck.store.values import attributes, parcels, rows
from lameduck.store.values.attributes import IDS, By, Shape

Traits = dict[str, Any]

_SCALARS = (str, int, bytes, UUID, PurePath, float, Decimal, date, time, Enum)
_CONTAINERS = (list, tuple, set, frozenset, dict)
PLAIN = (*_SCALARS, *_CONTAINERS, type(None))
_RANDOM = regex(r"(?<![\da-z])(?:[\da-f]{8}-[\da-f-]{27}|(?=\d*[a-f])[\da-f]{8,})$")
_TEMPORARY = regex(
    r"\btmp[\da-z_]{8}|(?:(?<=/tmp/)|(?<=/T/))[^/]+(?=/)|pytest-\d+|(?:localhost|127\.0\.0\.1):\d+"
)
_DEEPEST = 3

_first_seen: dict[tuple[int, By], tuple[object, Traits, set[str]]] = {}
"""By `id`, for as long as an object lives: its traits, and the names of those that changed."""
_held: deque[tuple[int, By]] = deque()
"""The latest of those to which there can be no weak reference."""
_MOST_HELD = 256


class Placed(NamedTuple):
    """An item of a batch without keys."""

    item: object


def of(value: Any, by: By = By.VALUE, depth: int = 0) -> Traits:
    """Compared ``by`` that at most, and empty for what is known by its type alone.

    What has changed in this process is left out, as a replay would not change it again.
    """
    if type(value) is MethodType:
        value = value.__self__
    elif type(value) is Placed:
        value, by = value.item, By.PLACE
    try:
        now = _of(value, by, depth) if depth <= _DEEPEST else {}
        may_be_filled = isinstance(value, io.BytesIO | io.StringIO)
        return _lasting(value, by, now) if now or may_be_filled else now
    except Exception:  # A proxy may raise at any look, as Flask's do outside a request.
        return {}


def _lasting(value: Any, by: By, now: Traits) -> Traits:
    place = (id(value), by)
    if (seen := _first_seen.get(place)) is None:
        try:
            alive = weakref.ref(value, lambda _: _first_seen.pop(place, None))
        except TypeError:
            alive = value
            _held.append(place)
            if len(_held) > _MOST_HELD:
                _first_seen.pop(_held.popleft(), None)
        _first_seen[place] = (alive, now, set())
        return now
    _, first, changed = seen
    if now != first:
        changed.update(name for name in now.keys() & first.keys() if now[name] != first[name])
        changed.update(now.keys() - first.keys() - {"id"})
    return {name: item for name, item in now.items() if name not in changed} if changed else now


def _of(value: Any, by: By, depth: int) -> Traits:
    shape = attributes.shape_of(value.__class__)
    if shape.is_special and (told := _of_special(value, by, depth)) is not None:
        return told
    if by is By.VALUE and (sent := parcels.of(value)) is not None:
        return {name: _content(item, depth) for name, item in sent.items()}
    if shape.is_builtin:
        return _of_builtin(value, by, depth)
    if by is not By.PLACE:
        by = min(by, shape.by)
    elif isinstance(value, BaseException):
        return {"args": _content(value.args, depth)}
    held = _stored(value, shape)
    if type(key := held.get("id")) is int and key == id(value):
        held = held | {"id": None}
    return _told(held, shape, by, depth)


def _of_special(value: Any, by: By, depth: int) -> Traits | None:
    if isinstance(value, type):
        return {}
    if isinstance(value, Enum):
        return {"id": value.name}
    if rows.is_row(value):
        key = rows.primary_key(value)
        return _of_new_row(value, depth) if key is None else {"id": key}
    if by >= By.VALUE and (content := _table(value)) is not None:
        return {"content": sha256(content).hexdigest()}
    if (columns := rows.columns(value)) is not None:
        return _told(columns, attributes.of_values(columns, By.VALUE), by, depth)
    return None


def _of_builtin(value: Any, by: By, depth: int) -> Traits:
    """An item of a batch is looked into further, as nothing else says which it is."""
    if isinstance(value, partial):
        held = {str(place): item for place, item in enumerate(value.args)}
        held = dict(zip(_parameters(value.func), value.args, strict=False)) or held
        held |= value.keywords
        shape = attributes.of_values(held, By.NAME)
        return of(value.func, depth=depth) | _told(held, shape, by, depth)
    if by is not By.PLACE:
        return {}
    if isinstance(value, FunctionType):
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        held = dict(zip(value.__code__.co_freevars, cells, strict=True))
        held = {name: item for name, item in held.items() if not isinstance(item, _CONTAINERS)}
        held |= {"function": value.__name__, "defaults": value.__defaults__}
    elif isinstance(value, BaseException):
        held = {"args": value.args}
    elif isinstance(value, io.BytesIO | io.StringIO):
        held = {"content": value.getvalue()}
    elif isinstance(value, io.IOBase):
        held = {"path": name} if isinstance(name := getattr(value, "name", 0), str) else {}
    elif parcels.is_mail(value):
        held = {name: str(value.get(name, "")) for name in ("to", "subject")}
    else:
        held = {name: item for name, item in vars(value).items() if isinstance(item, _SCALARS)}
    return _told(held, attributes.of_values(held, By.NAME), by, depth)


@lru_cache(256)
def _parameters(function: Any) -> list[str]:
    """Empty unless each positional argument has a name."""
    with suppress(TypeError, ValueError):
        given = inspect.signature(function).parameters.values()
        return [] if any(p.kind == p.VAR_POSITIONAL for p in given) else [p.name for p in given]
    return []


def _of_new_row(row: Any, depth: int) -> Traits:
    """Its columns, apart from those that a default may fill in otherwise each time."""
    held = _stored(row, attributes.shape_of(row.__class__))
    return {
        name: str(item) if name == "id" else _content(item, depth)
        for name, item in held.items()
        if item and isinstance(item, PLAIN) and not isinstance(item, datetime)
        if not (name.startswith("_") or attributes.is_passing(name))
        if name.endswith("_id") or not _is_random(item)
    }


def _told(held: Mapping[str, Any], shape: Shape, by: By, depth: int) -> Traits:
    """What is not set yet is left out, and an object among the attributes gives its own traits."""
    told: Traits = {}
    for stored, name, counts in attributes.chosen(shape, tuple(held), by, depth > 0):
        item = held[stored]
        if not isinstance(item, PLAIN):
            inner_by = By.OWNER if counts is None else By.VALUE if by >= By.VALUE else By.NAME
            for inner, one in of(item, inner_by, depth + 1).items():
                told[f"{name}.{inner}"] = one
        elif counts is None or item is None or type(item) is bool or item == "":
            continue
        elif isinstance(item, _CONTAINERS):
            if item and by >= By.VALUE and (shape.by is By.VALUE or by is By.PLACE):
                told[name] = _content(item, depth)
        elif counts is By.OWNER:
            told[name] = item
        elif not _may_be_drawn(name, item, shape, by):
            if name in IDS:
                return {"id": str(item)}
            told[name] = _content(item, depth)
    if by is By.PLACE and not told and isinstance(held.get("id"), str | UUID):
        return {"id": str(held["id"])}
    return told


def _may_be_drawn(name: str, item: Any, shape: Shape, by: By) -> bool:
    """Whether it looks as if it were made anew in each process."""
    if name == "name" and by is By.NAME:
        return _is_made_up(item, os.getpid())
    if name in shape.required:
        return False
    if name in IDS and name not in shape.given and (shape.required or shape.takes_any):
        return False
    return isinstance(item, datetime | float) or (not shape.takes_any and _is_random(item))


@lru_cache(1024)
def _is_made_up(name: Any, process: int) -> bool:
    return _is_random(name) or (process > 99 and str(process) in str(name))


def _is_random(item: Any) -> bool:
    return isinstance(item, str | UUID) and bool(_RANDOM.search(str(item)[-200:]))


def _content(item: Any, depth: int) -> Any:
    if isinstance(item, (str, PurePath)) and len(text := os.fspath(item)) < 1000:
        return _TEMPORARY.sub("~", text) if "/" in text or ":" in text else text
    if item is None or isinstance(item, _SCALARS):
        return item
    if not isinstance(item, _CONTAINERS) or depth > _DEEPEST:
        return of(item, depth=depth + 1)
    if isinstance(item, dict):
        names = ["id"] if "id" in item else [n for n in item if not attributes.is_passing(str(n))]
        return {str(name): _content(item[name], depth + 1) for name in names}
    if isinstance(item, set | frozenset):
        return frozenset(one for one in item if isinstance(one, _SCALARS))
    return [_content(one, depth + 1) for one in item]


def _table(value: Any) -> bytes | None:
    """All of a NumPy array or a pandas table, whose repr leaves out the middle."""
    package = str(type(value).__module__).partition(".")[0]
    if package == "numpy" and hasattr(value, "tobytes") and not value.dtype.hasobject:
        return bytes(value.tobytes())
    if package == "pandas" and hasattr(value, "to_csv"):
        text = value.to_csv()
        return b"" if " at 0x" in text else bytes(text.encode(errors="replace"))
    return None


def _stored(value: Any, shape: Shape) -> dict[str, Any]:
    held: dict[str, Any] = getattr(value, "__dict__", {})
    for slot in shape.slots:
        with suppress(AttributeError, TypeError):
            held = held | {slot.__name__: slot.__get__(value)}
    for name in sorted(attributes.WRAPPED.intersection(held)):
        if isinstance(content := held[name], Mapping):
            held = held | {n: one for n, one in content.items() if n in IDS or rows.is_row(value)}
    return held
