"""What tells an object from another of its class, where it cannot be compared by its value.

That is its id, or else the attributes that say which one it is, and never those that say how it is
doing or how it connects. No property is read, since one may ask a database or a service.
"""

import inspect
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import PurePath
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from lameduck.core.patterns import regex
from lameduck.core.secrets.names import Secrecy, secrecy
from lameduck.core.secrets.values import Found, hide
from lameduck.store.values import codec, rows

Traits = dict[str, Any]

_IDS = ("id", "pk", "uuid", "guid", "sid")
_OWNER = regex(r"(?:tenant|account|customer)(?:_name|_id)?")
_NAMING = regex(
    r"tenant|account|customer|owner|user|workspace|org|project|(?:\w+_|user)?name|\w+_id"
    r"|email|phone|title|number|sku|slug|to|recipients?"
)
_STATE = regex(
    r"(?:\w+_)?(?:status|state|count|counter|calls|attempts|balance|cache|cursor|error|at|time"
    r"|timestamp|now|created|updated|modified|(?:request|trace|session|client|worker)_id)"
    r"|(?:last|current|next)_\w+|pid|tmp\w*"
)
_SETTING = regex(
    r"(?:\w+_)?(?:base_url|api_url|endpoint|dsn|port|proxy|timeout|retries|delay|version|model)"
    r"|max_\w+|\w+_size|\w*(?:dir|directory)"
)
_ADDRESS = regex(r"(?:\w+_)?(?:url|uri|host|hostname|server|region)")
_SIGNS_IN = regex("pass|pw|secret|key")
_CONNECTION = regex(
    r"(?:Client|Session|Connection|Conn|Logger|Pool|Engine|Transport|Cursor|Api|API|Auth"
    r"|Credentials?)$"
)
_SETS_UP = regex(r"(?:Config|Configuration|Settings|Options|Context|Deps)$")
_CONTENT = regex(r"(?i)_*(?:raw_?)?(?:raw|data|attrs|attributes|fields|properties|row|record)_*")
"""Where a wrapper keeps what it stands for."""
_RANDOM = regex(r"[\da-f]{8}-?[\da-f]{4}-?[147][\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}$")
_TEXT = (str, bytes, UUID, PurePath)
_SCALARS = (*_TEXT, int, float, Decimal, date, time, Enum)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_DEEPEST = 3

_first_seen: "dict[int, tuple[weakref.ref[Any], Traits, set[str]]]" = {}
"""By `id`, for as long as an object lives: its traits, and the names of those that changed."""


class _Class(NamedTuple):
    given: frozenset[str]
    """Its constructor's parameters."""
    required: frozenset[str]
    takes_any: bool
    acts: bool
    """It has methods, so that it may be a service, with settings and counters."""
    connects: bool


def lasting(value: Any, depth: int = 0) -> Traits:
    """Without those that have changed in this process. A replay would not change them again."""
    now, place = of(value, depth), id(value)
    if not now or "id" in now or isinstance(value, MethodType):
        return now
    if place not in _first_seen:
        with suppress(TypeError):
            alive = weakref.ref(value, lambda _: _first_seen.pop(place, None))
            _first_seen[place] = (alive, now, set())
        return now
    _, first, changed = _first_seen[place]
    changed.update(name for name, item in now.items() if _differs(first.get(name), item))
    return {name: item for name, item in now.items() if name not in changed}


def of(value: Any, depth: int = 0) -> Traits:
    """Empty for what is known by its type alone."""
    try:
        return _of(value, depth)
    except Exception:  # A proxy may raise at any look, as Flask's do outside a request.
        return {}


def _differs(before: Any, now: Any) -> bool:
    return before is not now and bool(before != now)


def _of(value: Any, depth: int) -> Traits:
    if depth > _DEEPEST or isinstance(value, type):
        return {}
    if isinstance(value, MethodType):
        owner = value.__self__
        kind = owner if isinstance(owner, type) else type(owner)
        return {"class": kind.__qualname__} | lasting(owner, depth)
    if isinstance(value, partial):
        return _of_partial(value, depth)
    if isinstance(value, Enum):
        return {"id": value.name}
    if rows.is_row(value):
        key = rows.primary_key(value)
        return _of_new_row(value, depth) if key is None else {"id": key}
    if (content := _table(value)) is not None:
        return {"content": sha256(content).hexdigest()}
    if (held := _columns(value)) is not None:
        shape = _Class(frozenset(held), frozenset(held), False, acts=False, connects=False)
    else:
        shape, held = _class_of(value.__class__), _attributes(value)
    if shape.connects:
        return {n: one for n, one in held.items() if _OWNER.fullmatch(n) and type(one) is str}
    # An object that keeps all that it is given may have drawn the rest, anew in each process.
    if not shape.takes_any and shape.required <= held.keys():
        held = {n: one for n, one in held.items() if n in shape.required or not _is_random(one)}
    for name in _IDS:
        if isinstance(key := held.get(name), (*_TEXT, int)) and key != "":
            return {"id": str(key)}
    is_part = depth > 0 and not shape.given  # It fills itself, as with a service's settings.
    return _told(_chosen(held, shape._replace(acts=shape.acts or is_part)), depth)


def _of_partial(function: "partial[Any]", depth: int) -> Traits:
    held = {str(place): item for place, item in enumerate(function.args)}
    with suppress(TypeError, ValueError):
        held = inspect.signature(function.func).bind_partial(*function.args).arguments
    held |= function.keywords
    shape = _Class(frozenset(held), frozenset(held), takes_any=False, acts=True, connects=False)
    return of(function.func, depth) | _told(_chosen(held, shape), depth)


def _of_new_row(row: Any, depth: int) -> Traits:
    """Its columns, apart from those that a default may fill in otherwise each time."""
    columns = {
        name: str(item) if name == "id" else item
        for name, item in _attributes(row).items()
        if isinstance(item, (*_SCALARS, *_CONTAINERS)) and not isinstance(item, datetime)
        if not (_STATE.fullmatch(name) or (_is_random(item) and not name.endswith("_id")))
    }
    return _told(columns, depth)


def _chosen(held: dict[str, Any], shape: _Class) -> dict[str, Any]:
    """Of an object that has no id, the attributes that say which one it is."""
    held = {n: one for n, one in held.items() if not (_STATE.fullmatch(n) or type(one) is bool)}
    if shape.acts:
        held = _without_settings(held)
    chosen = {n: one for n, one in held.items() if n in shape.required or _NAMING.fullmatch(n)}
    given = {n: one for n, one in held.items() if n in shape.given}
    if shape.acts:
        return chosen or {n: one for n, one in given.items() if isinstance(one, _TEXT)}
    rest = held if shape.takes_any or not given else given
    return chosen | {n: one for n, one in rest.items() if not isinstance(one, datetime | float)}


def _without_settings(held: dict[str, Any]) -> dict[str, Any]:
    """What a service is set up with may be mended between entries, and its lists may fill."""
    access = {name for name, item in held.items() if _gives_access(name, item)}
    return {
        name: item
        for name, item in held.items()
        if not (name in access or _SETTING.fullmatch(name) or (access and _ADDRESS.fullmatch(name)))
        if not isinstance(item, _CONTAINERS) or _NAMING.fullmatch(name)
    }


def _gives_access(name: str, item: Any) -> bool:
    if level := secrecy(name):
        return level > Secrecy.SECRET or bool(_SIGNS_IN.search(name))
    if not isinstance(item, str):
        return bool(_CONNECTION.search(type(item).__name__)) and _class_of(item.__class__).connects
    found: list[Found] = []
    if codec.plain_arguments({name: item}) is None:
        hide(item, found, name)
    return any(one.secrecy > Secrecy.SECRET for one in found)


def _told(chosen: dict[str, Any], depth: int) -> Traits:
    """What is not set yet is left out, and an object gives its own traits."""
    told: Traits = {}
    for name, item in chosen.items():
        if isinstance(item, _SCALARS):
            told |= {} if item == "" else {name: item}
        elif isinstance(item, _CONTAINERS):
            told |= {name: _content(item, depth)} if item and depth == 0 else {}
        elif item is not None:
            told |= {f"{name}.{inner}": one for inner, one in lasting(item, depth + 1).items()}
    return told


def _content(item: Any, depth: int) -> Any:
    if item is None or isinstance(item, _SCALARS):
        return item
    if not isinstance(item, _CONTAINERS) or depth > _DEEPEST:
        return of(item, depth)
    if isinstance(item, dict):
        names = ["id"] if "id" in item else [n for n in item if not _STATE.fullmatch(str(n))]
        return {str(name): _content(item[name], depth + 1) for name in names}
    if isinstance(item, set | frozenset):
        return frozenset(one for one in item if isinstance(one, _SCALARS))
    return [_content(one, depth + 1) for one in item]


def _table(value: Any) -> bytes | None:
    """All of a NumPy array or a pandas table, whose repr leaves out the middle."""
    package = str(type(value).__module__).partition(".")[0]
    if package == "numpy" and hasattr(value, "tobytes") and not value.dtype.hasobject:
        return bytes(value.tobytes())
    if (
        package == "pandas"
        and hasattr(value, "to_csv")
        and " at 0x" not in (text := value.to_csv())
    ):
        return bytes(text.encode(errors="replace"))
    return None


def _columns(value: Any) -> dict[str, Any] | None:
    """Of a row as a database's driver gives it."""
    kind: Any = type(value)
    if not isinstance(value, Sequence) or not (hasattr(kind, "keys") or hasattr(kind, "_asdict")):
        return None
    names = kind.keys(value) if hasattr(kind, "keys") else kind._asdict(value)
    return dict(zip(map(str, names), value, strict=False))


def _attributes(value: Any) -> dict[str, Any]:
    """A private one counts under the name by which it is given or read."""
    kind = value.__class__
    package = str(type(value).__module__).partition(".")[0]
    if package == "lameduck" or (
        package in sys.stdlib_module_names and kind is not SimpleNamespace
    ):
        return {}
    stored = {str(name): item for name, item in getattr(value, "__dict__", {}).items()}
    for slot in _slots(kind):
        with suppress(AttributeError, TypeError):
            stored[slot.__name__] = slot.__get__(value)
    held, given = {}, _class_of(kind).given
    for name, item in stored.items():
        public = name.lstrip("_")
        if public == name or public in (*given, *_IDS) or hasattr(kind, public):
            held[public] = item
    for name, item in stored.items():
        if _CONTENT.fullmatch(name) and isinstance(item, Mapping):
            held |= {n: one for n, one in item.items() if n in _IDS or rows.is_row(value)}
    return held


@lru_cache(1024)
def _slots(kind: type) -> list[MemberDescriptorType]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [one for one in members if isinstance(one, MemberDescriptorType)]


def _is_random(item: Any) -> bool:
    return isinstance(item, str | UUID) and bool(_RANDOM.search(str(item)))


@lru_cache(1024)
def _class_of(kind: type) -> _Class:
    parameters = []
    with suppress(TypeError, ValueError):
        parameters = list(inspect.signature(kind).parameters.values())
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    own = [base for base in kind.__mro__ if not str(base.__module__).startswith("pydantic.")]
    acts = bool(_SETS_UP.search(kind.__name__)) or any(
        not name.startswith("_") and (inspect.isfunction(member) or hasattr(member, "__wrapped__"))
        for base in own
        for name, member in vars(base).items()
    )
    has_init = any("__init__" in vars(base) for base in kind.__mro__[:-1])
    is_opened = hasattr(kind, "__exit__") or hasattr(kind, "__aexit__")
    given = frozenset(one.name for one in named)
    is_data = not (acts or given.isdisjoint(("id", "name", "email", "title")))  # A shop's client.
    is_named_so = any(_CONNECTION.search(base.__name__) for base in own)
    return _Class(
        given=given,
        required=frozenset(one.name for one in named if one.default is one.empty),
        takes_any=len(named) < len(parameters) or not (named or has_init),
        acts=acts,
        connects=is_opened or (is_named_so and not is_data),
    )
