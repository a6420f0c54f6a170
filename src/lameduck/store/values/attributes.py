"""Which attributes of an object may say which one it is, judging by its class and their names."""

import inspect
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import Enum, IntEnum
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import NamedTuple

from lameduck.core.patterns import regex
from lameduck.core.secrets.names import secrecy
from lameduck.store.values import rows

IDS = ("id", "pk", "uuid", "guid", "sid")
_CONTENT = ("raw", "data", "attrs", "attributes", "fields", "properties", "row", "record")
WRAPPED = {start + name for name in _CONTENT for start in ("", "_", "raw_", "_raw_")}
"""Where a wrapper keeps what it stands for."""
WRAPPED |= {"__data__", "_rawData"}
_OWNER = regex(
    r"(?:tenant|account|customer|owner|holder|member|workspace|org|organi[sz]ation|team|project"
    r"|company|merchant|shop|repo|repository|bucket|channel|order|invoice|ticket|issue|card|wallet"
    r"|recipient|vendor|supplier|employee|patient|subscription|contact)"
    r"(?:_(?:id|name|number|slug|email))?|user_(?:id|email)|to|iban"
)
_NAME = regex(r"(?:user_?|first_|full_)?name|user|email|phone|title|number|sku|slug|domain")
_TIME = regex(r"(?:\w+_)?(?:at|time|timestamp|created)")
_PASSING = regex(
    r"(?:\w+_)?(?:status|state|count|counter|calls|attempts?|balance|cache|cursor|error|now"
    r"|base_url|api_url|endpoint|dsn|port|proxy|timeout|retries|delay|version|model)"
    r"|(?:request|trace|session|worker|run|correlation|instance)_id|pid|elapsed"
    r"|(?:last|current|next|max)_(?!name)\w+|(?:tmp|updated|modified|started|start_time)\w*"
)
"""How it is doing, and what it is set up with, which may be mended between entries."""
_MACHINERY = regex(
    r"(?:Client|Session|Connection|Conn|Logger|Pool|Engine|Transport|Cursor|Api|API|Auth|Creds"
    r"|Service|Worker|Runner|Manager|Handler|Activities|Tools|Toolkit"
    r"|Config|Configuration|Settings|Options|Context|Ctx|Deps|State)$|^(?:Fake|Mock|Stub)"
)


class By(IntEnum):
    """How much of an object is compared. Each takes in those before it."""

    OWNER = 0
    """Machinery, such as a client or a context: whom it works for."""
    NAME = 1
    """What has methods, and so may be a service with counters: also its id or its name."""
    VALUE = 2
    """A record: also what it was made with."""
    PLACE = 3
    """An item of a batch, which is data whatever its class: also the times it was made with."""


class Shape(NamedTuple):
    by: By
    given: frozenset[str] = frozenset()
    """Its constructor's parameters."""
    required: frozenset[str] = frozenset()
    takes_any: bool = False
    private: frozenset[str] = frozenset()
    """The names by which a private attribute may be given or read."""
    slots: tuple[MemberDescriptorType, ...] = ()
    is_builtin: bool = False
    is_special: bool = False
    """It is not known by its attributes: a class, an enum, a row or a table."""


def of_values(names: Collection[str], by: By) -> Shape:
    """Of something that is all given, such as a driver's row or a partial's arguments."""
    return Shape(by, frozenset(names), frozenset(names))


@lru_cache(1024)
def shape_of(kind: type) -> Shape:
    package = str(kind.__module__).partition(".")[0]
    is_special = rows.is_mapped(kind) or issubclass(kind, type | Enum | Sequence)
    if package in (*sys.stdlib_module_names, "lameduck") and kind is not SimpleNamespace:
        return Shape(By.OWNER, is_builtin=True, is_special=is_special)
    parameters = []
    with suppress(TypeError, ValueError):
        parameters = list(inspect.signature(kind).parameters.values())
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    given = frozenset(one.name for one in named)
    has_init = any("__init__" in vars(base) for base in kind.__mro__[:-1])
    members = [member for base in kind.__mro__ for member in vars(base).values()]
    return Shape(
        by=_by(kind, given),
        given=given,
        required=frozenset(one.name for one in named if one.default is one.empty),
        takes_any=len(named) < len(parameters) or not (named or has_init),
        private=given.union(IDS, dir(kind)),
        slots=tuple(one for one in members if isinstance(one, MemberDescriptorType)),
        is_special=is_special or package in ("numpy", "pandas"),
    )


def _by(kind: type, given: frozenset[str]) -> By:
    own = [base for base in kind.__mro__ if not str(base.__module__).startswith("pydantic.")]
    has_methods = any(
        not name.startswith("_") and (inspect.isfunction(member) or hasattr(member, "__wrapped__"))
        for base in own
        for name, member in vars(base).items()
    )
    is_opened = hasattr(kind, "__exit__") or hasattr(kind, "__aexit__")
    is_data = not (has_methods or given.isdisjoint(("id", "name", "email")))  # A shop's client.
    is_named_so = any(_MACHINERY.search(base.__name__) for base in own)
    if is_opened or secrecy(kind.__name__) or (is_named_so and not is_data):
        return By.OWNER
    return By.NAME if has_methods or issubclass(kind, BaseException) else By.VALUE


@lru_cache(4096)
def chosen(
    shape: Shape, stored: tuple[str, ...], by: By, is_part: bool
) -> list[tuple[str, str, By | None]]:
    """Each one's name as stored and as given, and how it counts.

    One that does not count may still hold an object that has an owner, as a service holds a client.
    """
    public = {name: name.lstrip("_") for name in stored}
    public = {name: one for name, one in public.items() if one == name or one in shape.private}
    data = {name for name in shape.required if not (secrecy(name) or _PASSING.fullmatch(name))}
    # An object that keeps all that it is given has drawn or fetched the rest, anew in each process.
    keeps_all = not shape.takes_any and data <= set(public.values())
    if keeps_all and not shape.given and by >= By.VALUE:  # Or it is filled in from outside.
        keeps_all, by = False, By.NAME if by is By.VALUE else by
    return [
        (name, one, counts)
        for name, one in public.items()
        if one in shape.given or not keeps_all or (one in IDS and shape.given & WRAPPED)
        if (counts := _counts(one, shape, by)) is not None or not (is_part or _is_aside(one))
    ]


def _is_aside(name: str) -> bool:
    return name in ("log", "logger", "lock") or bool(secrecy(name)) or is_passing(name)


def _counts(name: str, shape: Shape, by: By) -> By | None:
    if _OWNER.fullmatch(name):
        return By.OWNER
    if by >= By.NAME and (name in IDS or _NAME.fullmatch(name)):
        return By.NAME
    if by < By.VALUE or _PASSING.fullmatch(name) or (secrecy(name) and shape.by < By.VALUE):
        return None
    if _TIME.fullmatch(name):
        return By.PLACE if by is By.PLACE and name in shape.required else None
    return By.VALUE


def is_passing(name: str) -> bool:
    return bool(_PASSING.fullmatch(name) or _TIME.fullmatch(name))
