"""Payloads and results as JSON."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lameduck.core import large_json
from lameduck.core.masks import scrubbed

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
_SQUARE = bytes.maketrans(b"{}", b"[]")
_UNMARKED = bytes(set(range(256)) - set(b'"[]{}'))


class Invalid(Exception):
    """A payload does not fit. The message says where."""


class Payload(NamedTuple):
    body: bytes
    value: Any
    """What the body says, read from it once."""


def as_json(result: Any) -> Any:
    """A handler's result as JSON, or None: the draft is completed even if this cannot be sent."""
    try:
        text = json.dumps(result, default=_plain, ensure_ascii=False, allow_nan=False)
        return json.loads(text.encode(errors="replace"))
    except Exception:
        return None


def _plain(value: Any) -> Any:
    """The JSON form of a value that `json` does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def decode(body: bytes) -> Payload:
    return Payload(body, large_json.decode(body))


def encode(payload: object) -> Payload:
    """msgspec is far quicker, but writes NaN as null. So it serves only for what it gives back."""
    if type(payload) is dict:
        with suppress(Exception):
            if (quick := _within_limits(msgspec.json.encode(payload))).value == payload:
                return quick
    try:
        text = json.dumps(
            payload, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        )
        body = text.encode()
    except UnicodeError:
        raise Invalid("it holds half of a surrogate pair, which is not text") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"it is not JSON ({scrubbed(str(error), 200)})") from None
    return _within_limits(body)


def _within_limits(body: bytes) -> Payload:
    if len(body) > MAX_BYTES:
        raise Invalid(f"it is larger than {MAX_BYTES // 2**20} MiB")
    if _too_deep(body):
        raise Invalid(f"it is nested over {MAX_DEPTH} deep")
    return decode(body)


def _too_deep(body: bytes) -> bool:
    """From the brackets outside its strings, which is many times quicker than reading it."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_SQUARE, _UNMARKED)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            break
    return bool(brackets)
