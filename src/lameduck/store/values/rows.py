"""The rows of object-relational mappers, read without asking their database."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_KEYS = ("pk", "_pk", "_pkval_")
"""Django's, Tortoise's and MongoEngine's; peewee's; Pony's."""


def is_row(value: Any) -> bool:
    return is_mapped(value.__class__)  # Django's request.user is a proxy.


@lru_cache(1024)
def is_mapped(kind: type) -> bool:
    is_model = hasattr(kind, "_meta") or hasattr(kind, "_database_")
    return hasattr(kind, "_sa_class_manager") or (is_model and bool(_key_name(kind)))


def _key_name(kind: type) -> str:
    return next((name for name in _KEYS if hasattr(kind, name)), "")


def primary_key(row: Any) -> str | None:
    """None until the row is saved, since a default may give it another key in each process."""
    if state := getattr(row, "_sa_instance_state", None):
        key = state.identity
    else:
        key = None if _is_new(row) else getattr(row, _key_name(row.__class__), None)
    parts = key if isinstance(key, tuple) else (key,)
    return None if None in parts else "\0".join(map(str, parts))


def _is_new(row: Any) -> bool:
    held = getattr(row, "__dict__", {})
    if "_dirty" in held:  # peewee
        return any(field.name in held["_dirty"] for field in row._meta.get_primary_keys())
    return getattr(held.get("_state"), "adding", False) or held.get("_saved_in_db") is False


def columns(value: Any) -> dict[str, Any] | None:
    """Of a row as a database's driver gives it."""
    kind: Any = type(value)
    if not isinstance(value, Sequence) or not (hasattr(kind, "keys") or hasattr(kind, "_asdict")):
        return None
    names = kind.keys(value) if hasattr(kind, "keys") else kind._asdict(value)
    return dict(zip(map(str, names), value, strict=False))
