"""An exception as it is stored for a resumed run: its classes, its text and its plain attributes.

Secrets are left out. Making it again imports nothing and runs no ``__init__``.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any
from uuid import UUID

from msgspec import json
from msgspec.structs import replace

from lameduck.core.handoff import Handoff
from lameduck.core.masks import MASK, masked, printable, scrubbed, without
from lameduck.errors import Parked
from lameduck.store.failures import stand_ins
from lameduck.store.values import codec

_LONGEST_TEXT, _MOST_ITEMS, _DEEPEST = 20_000, 100, 4
_SCALARS = (int, float, Enum, Decimal, UUID, date, timedelta, type(None))
_OF_OS_ERROR = ("errno", "strerror", "filename")
_OF_RESPONSE = (
    *("status_code", "status", "reason", "reason_phrase", "text"),
    *("ok", "is_success", "is_error", "is_client_error", "is_server_error"),
)
_RESPONSES = ("response", "resp")
_REQUESTS = ("request", "_request")
_OF_A_PROCESS = ("output", "stdout", "stderr")


class _Cleaner:
    def __init__(self, secrets: Collection[str]) -> None:
        self.secrets = secrets
        self.whole = True
        """Nothing has been left out that a handler might look at."""

    def text(self, text: str) -> str:
        """Its lines stay as they are, unless something in them has to be masked."""
        text = without(text, self.secrets)
        clean = scrubbed(text, _LONGEST_TEXT)
        return text if clean == printable(" ".join(text.split())) else clean

    def value(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, _SCALARS):
            return MASK if type(value) is int and str(value) in self.secrets else value
        if isinstance(value, str):
            return self.text(str(value))
        if depth < _DEEPEST and isinstance(value, Mapping):
            self.whole &= len(value) <= _MOST_ITEMS
            return self.fields(dict(islice(value.items(), _MOST_ITEMS)), depth + 1)
        if depth < _DEEPEST and isinstance(value, list | tuple):
            self.whole &= len(value) <= _MOST_ITEMS
            return [self.value(item, depth + 1) for item in value[:_MOST_ITEMS]]
        self.whole = False
        if depth < _DEEPEST and (fields := _fields_of(value)):
            return {stand_ins.OBJECT: self.value(fields, depth)}
        return None

    def output(self, output: bytes) -> bytes:
        kept = self.text(output.decode(errors="replace")).encode()
        self.whole &= kept == output
        return kept

    def fields(self, fields: Mapping[Any, Any], depth: int = 0) -> dict[str, Any]:
        copy = {self.text(str(name)): self.value(item, depth) for name, item in fields.items()}
        return dict(masked(copy)) if depth == 0 else copy


def _fields_of(value: object) -> dict[str, Any] | None:
    """Of an object that is only data. A client or a request has no such method."""
    for name in ("model_dump", "to_dict"):
        if hasattr(type(value), name):
            with suppress(Exception):
                return dict(getattr(value, name)())
    return None


def dump(error: BaseException, secrets: Collection[str] = ()) -> bytes:
    try:
        return codec.dump(_describe(error, _Cleaner(secrets)))
    except Exception:  # Its own code raised, or it holds what cannot be written.
        return codec.dump({"classes": _classes(error), "text": "", "whole": False})


def _classes(error: BaseException) -> list[str]:
    kinds = (kind for kind in type(error).__mro__ if issubclass(kind, Exception))
    return [f"{kind.__module__}:{kind.__qualname__}" for kind in kinds]


def _describe(error: BaseException, cleaner: _Cleaner, depth: int = 0) -> dict[str, Any]:
    if isinstance(error, Parked):
        # The lists of steps would make a run's refusals grow with the square of its size.
        brief = replace(error.handoff, done=[], in_flight=[], unknown=[], undone=[], state={})
        return {"handoff": replace(brief, signer="", signature="").to_json()}
    fields = {name: value for name, value in vars(error).items() if not name.startswith("__")}
    if isinstance(error, OSError):
        fields |= {name: getattr(error, name) for name in _OF_OS_ERROR if getattr(error, name)}
    described: dict[str, Any] = {"classes": _classes(error), "text": cleaner.text(str(error))}
    if isinstance(error, BaseExceptionGroup):
        described["members"] = [_describe(one, cleaner) for one in error.exceptions]
        described["args"] = [cleaner.text(error.message)]
    else:
        described["args"] = masked(cleaner.value(error.args))
    for name in _REQUESTS:
        if request := _address_of(fields.get(name)):
            described[name] = cleaner.fields(request)
    for name in _RESPONSES:
        if response := dict(_shown_by(fields.get(name))):
            described[name] = cleaner.fields(response)
            # A handler that asks for more of these fails, so it cannot turn another way.
            fields |= dict.fromkeys(fields.keys() & {name, *_REQUESTS})
    if isinstance(error.__cause__, Exception) and depth < _DEEPEST:
        described["cause"] = _describe(error.__cause__, _Cleaner(cleaner.secrets), depth + 1)
    written = [name for name in _OF_A_PROCESS if isinstance(fields.get(name), bytes)]
    outputs = {name: cleaner.output(fields.pop(name)) for name in written}
    described["fields"] = cleaner.fields(fields) | outputs
    return described | {"whole": cleaner.whole}


def _address_of(request: Any) -> dict[str, str]:
    """What handlers log of a request. Its headers and its body may hold any secret."""
    with suppress(Exception):
        return {"method": str(request.method), "url": str(request.url)}
    return {}


def _shown_by(response: Any) -> Iterator[tuple[str, object]]:
    """What handlers most often ask of an HTTP error. A body that was not read is left unread."""
    unread = getattr(response, "_content", None) is False
    for name in _OF_RESPONSE:
        with suppress(Exception):
            if not (unread and name == "text"):
                yield name, getattr(response, name)
    with suppress(Exception):
        yield "url", str(response.url)
        yield "request", _address_of(response.request)
    if isinstance(headers := getattr(response, "headers", None), Mapping):
        yield "headers", {str(name).lower(): value for name, value in headers.items()}
        if isinstance(data := getattr(response, "__dict__", {}).get("data"), dict):
            yield "data", data


def load(body: bytes) -> tuple[Exception, bool]:
    """The exception, and whether it is so like the first that any handler would treat it alike."""
    try:
        described = codec.load(body)
    except codec.Unstorable:  # An enum among its attributes is not imported.
        described = {"classes": json.decode(body)["classes"], "text": codec.shown(body)["text"]}
    return _make(described)


def _make(described: dict[str, Any]) -> tuple[Exception, bool]:
    if "handoff" in described:
        return Parked(json.decode(described["handoff"], type=Handoff)), True
    members = [_make(one) for one in described.get("members", ())]
    args = described.get("args", [described["text"]])
    args = [*args, [error for error, _ in members]] if members else args
    fields = stand_ins.with_objects(described.get("fields", {}))
    for name in described.keys() & _RESPONSES:
        fields[name] = stand_ins.response_from(described[name])
    for name in described.keys() & _REQUESTS:
        fields[name] = fields.get(name) or stand_ins.FieldsCopy(described[name])
    if "cause" in described:
        fields["__cause__"] = _make(described["cause"])[0]
    for place, name in enumerate(described["classes"]):
        module, _, qualified = name.partition(":")
        if kinds := _imported(module, qualified):
            with suppress(Exception):
                error = _instance(kinds, described["text"], args, fields)
                exact = place == 0 and all(alike for _, alike in members)
                return error, exact and described.get("whole", False)
    return Exception(described["text"]), False


def from_summary(summary: str) -> tuple[Exception, bool]:
    """As `load`, from the "Name: text" that is all that format 1 kept."""
    name, _, text = summary.partition(": ")
    kinds = [kind for kind in _all_classes() if kind.__name__ == name]
    with suppress(Exception):
        only_text = all(map(_holds_only_text, kinds))
        return _instance(kinds, text, [text], {}), only_text
    return Exception(summary), False


def _holds_only_text(kind: type[Exception]) -> bool:
    own = (base for base in kind.__mro__ if base.__module__ != "builtins")
    return not any("__init__" in vars(base) for base in own)


def _instance(
    kinds: list[type[Exception]], text: str, args: list[Any], fields: dict[str, Any]
) -> Exception:
    """Where a name could mean several classes, it is an instance of them all."""
    if len(kinds) == 1:
        with suppress(Exception):
            error = _blank(kinds[0], args, fields)
            if str(error) == text:
                return error
    bases = [kind for kind in kinds if not any(kind in other.__mro__[1:] for other in kinds)]
    space = {"__str__": lambda _: text, "__module__": __name__}
    try:
        return _blank(type(kinds[0].__name__, tuple(bases), space), args, fields)
    except TypeError:  # It cannot be derived from, as Pydantic's errors cannot.
        arguments: tuple[Any, ...] = (text, [])
        return kinds[-1].__new__(kinds[-1], *arguments)


def _blank(kind: type[Exception], args: list[Any], fields: dict[str, Any]) -> Exception:
    error = kind.__new__(kind, *args)
    for name, value in {**fields, "args": tuple(args)}.items():
        with suppress(AttributeError, TypeError):
            BaseException.__setattr__(error, name, value)
    return error


def _imported(module: str, qualified: str) -> list[type[Exception]]:
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    if isinstance(found, type) and issubclass(found, Exception):
        return [found]
    # It is local to a function, or is in __main__ in one process and in a named module in another.
    return [
        kind
        for kind in _all_classes()
        if kind.__qualname__ == qualified
        and (kind.__module__ == module or "__main__" in (module, kind.__module__))
    ]


def _all_classes() -> list[type[Exception]]:
    found: dict[int, type[Exception]] = {}
    waiting = [Exception]
    while waiting:
        kind = waiting.pop()
        if id(kind) not in found and kind.__module__ != __name__:
            found[id(kind)] = kind
            waiting += kind.__subclasses__()
    return list(found.values())
