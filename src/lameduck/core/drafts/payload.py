"""Payloads and results as JSON."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lameduck.core import large_json
from lameduck.core.drafts.secret_fields import Secrets, by_type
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
    secrets: Secrets = frozenset()
    """What its shape calls secret."""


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
    if hasattr(type(value), "get_secret_value"):
        return str(value)
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def _whole(value: Any) -> Any:
    """`_plain`, with the secrets that their types would mask."""
    if hasattr(type(value), "get_secret_value"):
        secret = value.get_secret_value()
        return secret.decode() if isinstance(secret, bytes) else secret
    if isinstance(value, Mapping) or not by_type(value):
        return _plain(value)
    from pydantic import TypeAdapter

    dump = TypeAdapter(type(value)).dump_python
    return _unmasked(dump(value, mode="json", by_alias=True), dump(value, by_alias=True))


def _unmasked(shown: Any, held: Any) -> Any:
    """Pydantic's JSON, with the secrets from its dump in Python in place of their masks."""
    if hasattr(type(held), "get_secret_value"):
        return held if shown in (str(held), "**********") else shown
    if isinstance(shown, dict) and isinstance(held, Mapping) and len(shown) == len(held):
        return dict(zip(shown, map(_unmasked, shown.values(), held.values()), strict=True))
    if isinstance(shown, list) and isinstance(held, Collection) and len(shown) == len(held):
        return list(map(_unmasked, shown, held))
    return shown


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
            payload, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_whole
        )
        body = text.encode()
    except UnicodeDecodeError:
        raise Invalid("it holds secret bytes that are not UTF-8 text") from None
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
