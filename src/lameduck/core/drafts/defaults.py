"""Defaults that a factory makes, such as a new UUID, and that must not differ between tries."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec

from lameduck.core.drafts.payload import Payload, decode, encode

_EMPTY = (list, dict, set, frozenset, tuple, str)


class _Field(NamedTuple):
    name: str
    key: str
    """Its name in the payload."""
    factory: Any


def with_those_of(
    instance: Any, payload: Payload, read: Callable[[Payload], Any]
) -> Payload | None:
    """The payload with the defaults that were made for this instance of it, if any were.

    One that ``read`` would not give back as it was is left to its factory.
    """
    if not any(_left_out(instance, payload.value)):
        return None
    filled = decode(payload.body).value
    made = list(_left_out(instance, filled))
    for record, given, field in made:
        given[field.key] = getattr(record, field.name)
    again = _left_out(read(encode(filled)), payload.value)
    for (_, given, field), (copy, _, _) in zip(made, again, strict=False):
        before, after = given[field.key], getattr(copy, field.name, None)
        if type(before) is not type(after) or before != after:
            del given[field.key]
    return encode(filled)


def mark_unset(instance: Any, payload: Payload) -> None:
    """A model that was read with its defaults still says which fields the owner has set."""
    for record, _, field in _left_out(instance, payload.value):
        getattr(record, "model_fields_set", set()).discard(field.name)


def _left_out(value: Any, given: Any) -> Iterator[tuple[Any, dict[str, Any], _Field]]:
    """Each field that a factory filled, with its object and that object's part of the payload."""
    if not isinstance(given, dict | list):
        return
    kind: Any = type(value)
    if getattr(kind, "__pydantic_root_model__", False):
        yield from _left_out(value.root, given)
    elif isinstance(value, dict | list | tuple):
        made, read = (one.values() if isinstance(one, dict) else one for one in (value, given))
        for item, part in zip(made, read, strict=False):
            yield from _left_out(item, part)
    elif isinstance(given, dict):
        for field in _fields(kind):
            if field.key in given:
                yield from _left_out(getattr(value, field.name, None), given[field.key])
            elif callable(field.factory) and field.factory not in _EMPTY:
                yield value, given, field


@cache
def _fields(kind: Any) -> list[_Field]:
    declared = getattr(kind, "model_fields", None) or getattr(kind, "__pydantic_fields__", None)
    if declared:
        return [
            _Field(name, _key(name, one), one.default_factory) for name, one in declared.items()
        ]
    if dataclasses.is_dataclass(kind):
        return [_Field(one.name, one.name, one.default_factory) for one in dataclasses.fields(kind)]
    of_struct = msgspec.structs.fields(kind) if issubclass(kind, msgspec.Struct) else ()
    return [_Field(one.name, one.encode_name, one.default_factory) for one in of_struct]


def _key(name: str, field: Any) -> str:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
