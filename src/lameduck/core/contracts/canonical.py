"""Equality as JSON Schema means it: 1 is 1.0, 1 is not true, and a title says nothing."""

import hashlib
from typing import Any, Literal

Role = Literal["value", "set", "schema", "named schemas"]

PRESENTATION = frozenset({"title", "$schema", "$comment", "examples", "example", "_meta"})

# What a keyword holds decides whether a "title" below it is a keyword, a name or data.
ROLES: dict[str, Role] = {
    **dict.fromkeys(("required", "enum", "type"), "set"),
    **dict.fromkeys(
        (
            *("properties", "patternProperties", "dependentSchemas", "dependencies"),
            *("$defs", "definitions"),
        ),
        "named schemas",
    ),
    **dict.fromkeys(
        (
            *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
            *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
            *("additionalProperties", "unevaluatedProperties", "propertyNames"),
        ),
        "schema",
    ),
}


def fingerprint(value: Any, role: Role = "value") -> str:
    """A string that two JSON values share only if they mean the same. Any depth is fine."""
    if role == "value" and not isinstance(value, dict | list | tuple):
        return _scalar(value)
    tokens: list[str] = []
    stack: list[tuple[Any, Role]] = [(value, role)]
    while stack:
        node, role = stack.pop()
        if role == "set":
            members = node if isinstance(node, list | tuple) else [node]
            tokens.append(ascii(sorted({fingerprint(member) for member in members})))
        elif isinstance(node, dict):
            keys = sorted((k for k in node if role != "schema" or k not in PRESENTATION), key=str)
            tokens.append("{" + ascii(keys))
            stack.extend((node[key], role_below(role, key)) for key in keys)
        elif isinstance(node, list | tuple):
            tokens.append(f"[{len(node)}")
            stack.extend((member, role) for member in node)
        else:
            tokens.append(_scalar(node))
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()


def role_below(role: Role, key: str) -> Role:
    if role == "schema":
        return ROLES.get(key, "value")
    return "schema" if role == "named schemas" else "value"


def _scalar(value: Any) -> str:
    return ascii(int(value) if isinstance(value, float) and value.is_integer() else value)
