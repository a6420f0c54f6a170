"""The values that a draft's shape calls secret, whatever their fields are named."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from lameduck.core.secrets.values import MASK

Secrets = frozenset[str | int | float]

_SCALARS = (str, int, float, bool, type(None))


def leaves(value: Any) -> Secrets:
    """The texts and numbers in a JSON value."""
    found, waiting = set(), [value]
    while waiting:
        one = waiting.pop()
        if isinstance(one, dict | list):
            waiting += one.values() if isinstance(one, dict) else one
        elif one not in (None, "") and not isinstance(one, bool):
            found.add(one)
    return frozenset(found)


def masking(value: Any, secrets: Secrets) -> Any:
    """A JSON value without them."""
    if not secrets or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {key: masking(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [masking(item, secrets) for item in value]
    return MASK if value in secrets else value


def by_type(instance: Any) -> list[Any]:
    """Each ``SecretStr`` and its like in an instance of a shape."""
    found, seen, waiting = [], set(), [instance]
    while waiting:
        one = waiting.pop()
        if type(one) in _SCALARS or id(one) in seen:
            continue
        seen.add(id(one))
        if hasattr(type(one), "get_secret_value"):
            found.append(one)
        elif isinstance(one, Mapping):
            waiting += one.values()
        elif isinstance(one, list | tuple | set | frozenset | deque):
            waiting += one
        elif hasattr(type(one), "model_dump"):
            waiting += (vars(one), getattr(one, "model_extra", None))  # It may iterate otherwise.
        else:
            names = getattr(type(one), "__dataclass_fields__", ())
            waiting += (getattr(one, name, None) for name in names)
    return found


def by_schema(schema: dict[str, Any], value: Any) -> Secrets:
    """What stands where the schema says ``"format": "password"``. The value need not fit."""
    if b'"format":"password"' not in msgspec.json.encode(schema):
        return frozenset()
    found, waiting = [], [(value, [schema])]
    while waiting:
        one, schemas = waiting.pop()
        schemas = _applying(schemas, schema)
        if any(part.get("format") == "password" for part in schemas):
            found.append(one)
        elif schemas and isinstance(one, dict | list):
            for key, item in one.items() if isinstance(one, dict) else enumerate(one):
                waiting.append((item, [inner for part in schemas for inner in _below(part, key)]))
    return leaves(found)


def _applying(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """These, and all that they refer to. A secret in one alternative counts for the others."""
    found: dict[int, dict[str, Any]] = {}
    while schemas:
        one = schemas.pop()
        if isinstance(one, dict) and id(one) not in found:
            found[id(one)] = one
            schemas += (
                inner for word in ("allOf", "anyOf", "oneOf") for inner in one.get(word, ())
            )
            schemas += (one.get("then"), one.get("else"), _referred(one.get("$ref", ""), root))
    return list(found.values())


def _referred(pointer: str, root: Any) -> Any:
    start, *path = unquote(pointer).split("/")
    with suppress(LookupError, TypeError, ValueError):
        for part in path:
            name = part.replace("~1", "/").replace("~0", "~")
            root = root[int(name) if isinstance(root, list) else name]
        return root if start == "#" else None
    return None


def _below(schema: dict[str, Any], key: str | int) -> Iterator[Any]:
    if isinstance(key, int):
        first = schema.get("prefixItems", ())
        yield first[key] if key < len(first) else schema.get("items")
        return
    yield schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    for pattern, inner in schema.get("patternProperties", {}).items():
        with suppress(re.error):
            if not re.search(pattern, key):
                continue
        yield inner
