"""Arguments, results and saved state as JSON that keeps their types. Nothing is pickled.

A value that JSON cannot hold becomes ``{"$": type, "v": content}``. Reading never imports a
module that the store names, and makes only data classes, named tuples, enums and models.
"""

import math
import os
import re
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, cast
from uuid import UUID
from weakref import WeakValueDictionary

from msgspec import json

from lameduck.core.masks import masked, printable
from lameduck.core.receipts import new_sha256
from lameduck.core.secrets import likely, signs, texts
from lameduck.errors import StoreError
from lameduck.store import keys
from lameduck.store.values import first_fields, own_classes, records

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 100
UNTIL_KNOWN = b'{"$":"until_known","v":'
ENCRYPTED = b'{"$":"masked","box":"'
"""How a result starts that holds a secret. Its ``v`` is what may be shown."""

_Form = tuple[type, Callable[[Any], Any], Callable[[Any], Any]]
_SCALARS: dict[str, _Form] = {
    "float": (float, repr, float),
    "bytes": (bytes, lambda value: b64encode(value).decode(), b64decode),
    "bytearray": (bytearray, lambda v: b64encode(v).decode(), lambda v: bytearray(b64decode(v))),
    "datetime": (datetime, lambda value: _write_datetime(value), lambda text: _read_datetime(text)),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda v: timedelta(*v),
    ),
    "decimal": (Decimal, str, Decimal),
    "complex": (complex, str, complex),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), str, Path),
    "posix_path": (PurePosixPath, str, PurePosixPath),
    "windows_path": (PureWindowsPath, str, PureWindowsPath),
}
_SCALAR_TAGS = {kind: tag for tag, (kind, _, _) in _SCALARS.items()}
_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_MODULE = re.compile(rb'("\$":"(?:record|enum)","class":")[^":]*')
_NAMES = re.compile(signs.KEY + r'|(?:\[|"(?:[nN]ame|v|field|selector)":)"#?([\w-]{1,60})(?=")')
"""Keys, and labels, as in ``["pin", ...]`` and ``{"name": "pin", "value": ...}``."""
_looked_at = count()
_met: "WeakValueDictionary[str, type]" = WeakValueDictionary()


class Unstorable(ValueError):
    """A value cannot be stored, or cannot be made again from what was stored."""


class OtherKey(Unstorable):
    """A value that holds a secret was encrypted with a key that this process lacks."""

    def __str__(self) -> str:
        return (
            f"it holds a secret, and was encrypted with another signing key than {keys.source()}. "
            + keys.HOW_TO_SHARE
        )


class Writer:
    """Writes a value exactly, or raises `Unstorable`."""

    def write(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            return value if value.isascii() else _write_text(value)
        if value is None or kind is bool or (kind is int and -(2**63) <= value < 2**63):
            return value
        if kind is float and math.isfinite(value):
            return value
        if depth > MAX_DEPTH:
            return self.opaque(value, f"it is nested over {MAX_DEPTH} deep, or holds itself")
        depth += 1
        if kind is list:
            return [self.write(item, depth) for item in value]
        if kind is dict and all(type(key) is str and key.isascii() and key != "$" for key in value):
            return self.fields(value, depth)
        if isinstance(value, dict):
            tag = kind.__name__ if _MAPPINGS.get(kind.__name__) is kind else "dict"
            pairs = [[self.write(k, depth), self.field(k, v, depth)] for k, v in value.items()]
            return {"$": tag, "v": self.unordered(pairs) if tag == "dict" else pairs}
        if kind is int:
            return {"$": "int", "v": hex(value)}
        if tag := _SCALAR_TAGS.get(kind, ""):
            text = _SCALARS[tag][1](value)
            return {"$": tag, "v": _write_text(text) if isinstance(value, PurePath) else text}
        if kind in _SEQUENCES.values():
            items = [self.write(item, depth) for item in value]
            return {
                "$": kind.__name__,
                "v": self.unordered(items) if "set" in kind.__name__ else items,
            }
        name = own_classes.stored_name(kind)
        if isinstance(value, Enum):
            _met[name] = kind
            return {"$": "enum", "class": name, "v": self.write(value.value, depth)}
        if (fields := records.fields(value)) is not None:
            _met[name] = kind
            if name.startswith("lameduck."):
                fields = first_fields.written(name, kind, fields)
            record = {"$": "record", "class": name, **self.besides(value, depth)}
            return record | {"v": self.write(fields, depth - 1)}
        return self.other(value, depth)

    def besides(self, record: Any, depth: int) -> dict[str, Any]:
        kept = {}
        for name, item in records.worked_out(record).items():
            with suppress(Unstorable):
                kept[name] = _FLAT.write(item, depth)
        return {"also": kept} if kept else {}

    def fields(self, value: Mapping[str, Any], depth: int) -> dict[str, Any]:
        return {key: self.write(item, depth) for key, item in value.items()}

    def field(self, key: Any, value: Any, depth: int) -> Any:
        return self.write(value, depth)

    def unordered(self, items: list[Any]) -> list[Any]:
        return items

    def other(self, value: Any, depth: int) -> Any:
        return self.opaque(value, f"it holds a {type(value).__qualname__}")

    def opaque(self, value: Any, why: str) -> Any:
        raise Unstorable(why)


class _FlatWriter(Writer):
    """Writes no record, since one that stands besides the fields is often a link back."""

    def besides(self, record: Any, depth: int) -> dict[str, Any]:
        raise Unstorable("it holds a record")


_WRITER, _FLAT = Writer(), _FlatWriter()
_encode, _encode_sorted = json.Encoder().encode, json.Encoder(order="deterministic").encode


def _is_plain(items: Iterable[Any], keys: set[str], depth: int = 0) -> bool:
    """Whether the writers would only copy these, their ``keys`` apart, which are gathered."""
    for item in items:
        kind = type(item)
        if kind is str:
            if not (item.isascii() or _write_text(item) is item):
                return False
        elif kind is dict or kind is list:
            if kind is dict:
                for key in item:
                    if type(key) is not str:
                        return False
                keys.update(item)
                item = item.values()
            if depth >= MAX_DEPTH or not _is_plain(item, keys, depth + 1):
                return False
        elif kind is int:
            if not -(2**63) <= item < 2**63:
                return False
        elif not (item is None or kind is bool or (kind is float and math.isfinite(item))):
            return False
    return True


def is_plain(value: Any) -> bool:
    """Whether a value is JSON as it stands, as most large ones are."""
    keys: set[str] = set()
    return _is_plain((value,), keys) and "$" not in keys and all(map(str.isascii, keys))


def dump(value: Any, writer: Writer = _WRITER) -> bytes:
    nested = type(value) is dict or type(value) is list
    body = _encode(value if nested and is_plain(value) else writer.write(value))
    if len(body) > MAX_BYTES:
        raise Unstorable(f"it is larger than {MAX_BYTES // 2**20} MiB")
    return body


def may_hold_secret(body: bytes) -> bool:
    """If not, `hide` would find nothing in this JSON."""
    is_loaded = next(_looked_at) >= signs.MANY
    if is_loaded and len(body) <= signs.LONG and body.isascii():
        return signs.engine(keys=True)(body.lower().decode()) and signs.has_sign(body)
    if is_loaded or len(body) > signs.LONG:
        return signs.has_sign(body)
    text = body.decode()
    lowered = text.replace("İ", "I").lower().replace('","', " ")
    names = map("".join, _NAMES.findall(text))
    has_hint = any(map(lowered.__contains__, texts.HINTS)) or likely.HINT.search(text)
    return bool(has_hint) or any(map(signs.is_suspect, names))


def plain_arguments(arguments: Mapping[str, Any]) -> bytes | None:
    """What `arguments.write` would store, if these are plain JSON with no sign of a secret."""
    body = _encode_sorted(arguments) if is_plain(arguments) else None
    return None if body is None or may_hold_secret(body) else body


def digest(salt: str, arguments: bytes, secrets: bytes = b"") -> str:
    """A call is the same in a script, whose classes are in __main__, and where it is imported."""
    made = new_sha256()
    made.update(salt.encode() + secrets)
    made.update(_MODULE.sub(rb"\1", arguments) if b"$" in arguments else arguments)
    return made.hexdigest()[:32]


def encrypt(body: bytes, key: keys.Signer) -> str:
    nonce = os.urandom(12)
    return b64encode(nonce + key.cipher.encrypt(nonce, body, None)).decode()


def decrypt(text: str) -> bytes | None:
    """None if another key encrypted it."""
    from cryptography.exceptions import InvalidTag

    box = b64decode(text)
    with suppress(InvalidTag, StoreError):
        return keys.signer().cipher.decrypt(box[:12], box[12:], None)
    return None


def decrypted(body: bytes) -> bytes:
    """A result as it was before it was encrypted, if it was. Raises `OtherKey`."""
    if not body.startswith(ENCRYPTED):
        return body
    if (clear := decrypt(json.decode(body)["box"])) is None:
        raise OtherKey
    return clear


def until_known(arguments: bytes, key: keys.Signer) -> bytes:
    """Arguments that go once their call's outcome is known. Encrypted, they leave no trace."""
    return UNTIL_KNOWN + f'"{encrypt(arguments, key)}"}}'.encode()


def readable_until_known(body: bytes) -> bytes:
    box = json.decode(body)["v"]
    arguments = decrypt(box) if isinstance(box, str) else None
    return UNTIL_KNOWN + arguments + b"}" if arguments else body


def opened(body: bytes) -> bytes:
    """Undoes `until_known`, where this user has the key."""
    if not body.startswith(UNTIL_KNOWN):
        return body
    value = json.decode(body)["v"]
    if not isinstance(value, str):
        return _encode(value)
    return decrypt(value) or _encode("[encrypted with the key of another user or host]")


def as_it_was(value: Any, body: bytes | None, near: Mapping[str, Any]) -> Any:
    """``value`` itself, unless it has been changed since it was written as ``body``."""
    with suppress(Unstorable):
        if body is not None and dump(value) != decrypted(body):
            return load(body, near)
    return value


def load(body: bytes, near: Mapping[str, Any] | None = None, *, only: str | None = None) -> Any:
    """The value again, or one field of it. ``near`` holds names to look a class up in."""
    value = json.decode(body)
    if only is not None:
        value = (dict(value["v"]) if "$" in value else value)[only]
    try:
        return _read(value, near or {}) if b'"$"' in body else value
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"its type has changed ({type(error).__name__})") from error


def _read(value: Any, near: Mapping[str, Any]) -> Any:
    if type(value) is list:
        return [_read(item, near) for item in value]
    if type(value) is not dict:
        return value
    if "$" not in value:
        return {key: _read(item, near) for key, item in value.items()}
    if "box" in value:
        if (body := decrypt(value["box"])) is None:
            raise OtherKey
        return load(body, near)
    tag, content = value["$"], _read(value["v"], near)
    if tag in _SCALARS:
        return _SCALARS[tag][2](content)
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](content)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(content))
    if tag == "int":
        return int(content, 16)
    if tag == "ascii":
        return content.encode()
    if tag == "text":
        return b64decode(content).decode(errors="surrogatepass")
    if tag in ("masked", "opaque"):
        raise Unstorable("secrets are not stored" if tag == "masked" else f"it held a {content}")
    if tag == "secret" and "class" not in value:
        return content
    kind = _find(value["class"], near)
    if tag == "secret" and hasattr(kind, "get_secret_value"):
        return cast(Any, kind)(content)
    if tag == "enum" and issubclass(kind, Enum):
        return kind(content)
    made = records.make(kind, content)
    for name, item in value.get("also", {}).items():
        if name not in vars(made):
            vars(made)[name] = _read(item, near)
    return made


def _find(name: str, near: Mapping[str, Any]) -> type:
    if own := own_classes.find(name):
        return own
    module, _, qualified = name.partition(":")
    first, *inner = qualified.split(".")
    # A script's classes are in __main__ in one process and in a named module in another.
    for space in (getattr(sys.modules.get(module), "__dict__", {}), near):
        found = space.get(first)
        for part in inner:
            found = getattr(found, part, None)
        if isinstance(found, type):
            return found
    if name not in _met:
        raise Unstorable(f"its class {name} is not imported")
    return _met[name]


def unmasked(body: bytes) -> Any:
    """What was stored, as plain JSON."""
    return _plain(json.decode(opened(body)))


def shown(body: bytes) -> Any:
    """What was stored, as plain JSON with its secrets masked."""
    return masked(unmasked(body))


_LONGEST_IN_DECIMAL = 3000
"""Python refuses to write a much longer number in decimal."""


def _plain(value: Any) -> Any:
    if type(value) is list:
        return [_plain(item) for item in value]
    if type(value) is not dict:
        return value
    if "$" not in value:
        return {key: _plain(item) for key, item in value.items()}
    if value["$"] in _MAPPINGS:
        return {str(_plain(key)): _plain(item) for key, item in value["v"]}
    if value["$"] == "int" and len(value["v"]) < _LONGEST_IN_DECIMAL:
        return str(int(value["v"], 16))  # As text, since few readers of JSON keep such a number.
    return printable(_read(value, {})) if value["$"] == "text" else _plain(value["v"])


def _write_text(text: str) -> Any:
    try:
        text.encode()
    except UnicodeEncodeError:
        return {"$": "text", "v": b64encode(text.encode(errors="surrogatepass")).decode()}
    return text


def _write_datetime(value: datetime) -> str:
    zone = getattr(value.tzinfo, "key", None)
    return f"{value.isoformat()}[{zone}]" if zone else value.isoformat()


def _read_datetime(text: str) -> datetime:
    from zoneinfo import ZoneInfo

    iso, _, zone = text.rstrip("]").partition("[")
    value = datetime.fromisoformat(iso)
    return value.astimezone(ZoneInfo(zone)) if zone else value
