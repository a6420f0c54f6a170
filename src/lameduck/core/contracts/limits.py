"""The keywords that only limit a value: which implies which, and whether a value meets one."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from lameduck.core.contracts.canonical import fingerprint
from lameduck.core.contracts.change import encodable

_NUMBERS = ("integer", "number")
_ANY = ("null", "boolean", *_NUMBERS, "string", "array", "object")

# Keyword: the types that it limits, and the keywords without which it cannot be read.
_KEYWORDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "multipleOf"), (_NUMBERS, ())),
    **dict.fromkeys(("maximum", "exclusiveMaximum"), (_NUMBERS, ())),
    **dict.fromkeys(("minLength", "maxLength", "pattern", "format"), (("string",), ())),
    **dict.fromkeys(("minItems", "maxItems", "uniqueItems"), (("array",), ())),
    **dict.fromkeys(("minProperties", "maxProperties", "propertyNames"), (("object",), ())),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "dependencies"), (("object",), ())),
    "contains": (("array",), ("minContains", "maxContains")),
    "patternProperties": (("object",), ("additionalProperties",)),
    "not": (_ANY, ()),
    "if": (_ANY, ("then", "else")),
}

# Bound: what it measures, +1 for a floor or -1 for a ceiling, and whether it is exclusive.
_BOUNDS = {
    "minimum": ("value", 1, False),
    "exclusiveMinimum": ("value", 1, True),
    "maximum": ("value", -1, False),
    "exclusiveMaximum": ("value", -1, True),
    **{f"min{size}": (size, 1, False) for size in ("Length", "Items", "Properties")},
    **{f"max{size}": (size, -1, False) for size in ("Length", "Items", "Properties")},
}

# Generators add and drop these between releases. zod 4 bounds every integer by JavaScript's.
_SAYS_NOTHING = (
    {"minLength": 0},
    {"minItems": 0},
    {"minProperties": 0},
    {"uniqueItems": False},
    {"propertyNames": {"type": "string"}},
    {"minimum": -(2**53 - 1)},
    {"maximum": 2**53 - 1},
)

_FORMATS = (
    *("date", "date-time", "time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
    *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid"),
    *("json-pointer", "relative-json-pointer", "regex"),
)


class Constraint:
    """One keyword, as a schema of its own with no reference in it."""

    def __init__(self, keyword: str, schema: dict[str, Any], types: tuple[str, ...] = _ANY) -> None:
        self.keyword = keyword
        self.schema = schema
        self.types = types
        self.key = fingerprint(schema, "schema")

    @property
    def subject(self) -> object:
        """What it limits: `minimum` and `exclusiveMinimum` have the same subject."""
        return _BOUNDS.get(self.keyword, (self.keyword,))[:2]

    def implies(self, other: "Constraint", whole_numbers: bool) -> bool:
        """Whether every value that meets this limit is sure to meet the other."""
        if self.subject != other.subject:
            return False
        if self.keyword in _BOUNDS:
            return self._tightness(whole_numbers) >= other._tightness(whole_numbers)
        if self.keyword == "multipleOf":
            return other.admits(self.schema["multipleOf"])
        return self.key == other.key

    def admits(self, value: Any) -> bool:
        return self._validate(encodable(value))

    def _tightness(self, whole_numbers: bool) -> tuple[float, bool]:
        _, sign, exclusive = _BOUNDS[self.keyword]
        floor = sign * self.schema[self.keyword]
        if whole_numbers:
            return (math.floor(floor) + 1 if exclusive else math.ceil(floor)), False
        return floor, exclusive

    @cached_property
    def _validate(self) -> Callable[[Any], bool]:
        import jsonschema_rs

        try:
            return jsonschema_rs.Draft202012Validator(
                encodable(self.schema), offline=True, validate_formats=True
            ).is_valid
        except (ValueError, jsonschema_rs.ReferencingError):
            return lambda value: True  # Only the server knows what a broken keyword means.


def limits_in(node: dict[str, Any], inline: Callable[[Any], Any]) -> Iterator[Constraint]:
    """The limits that one schema object sets. `inline` replaces references by their targets."""
    for keyword, value in node.items():
        if keyword not in _KEYWORDS or {keyword: value} in _SAYS_NOTHING:
            continue
        if (keyword in _BOUNDS or keyword == "multipleOf") and not _is_finite(value):
            continue
        if keyword == "format" and value not in _FORMATS:
            continue
        types, companions = _KEYWORDS[keyword]
        if keyword in ("minimum", "maximum") and node.get(f"exclusive{keyword.title()}") is True:
            keyword = f"exclusive{keyword.title()}"  # Draft 4 and OpenAPI 3.0 use a flag.
        schema = {keyword: value, **{name: node[name] for name in companions if name in node}}
        if "additionalProperties" in schema and isinstance(node.get("properties"), dict):
            schema["properties"] = dict.fromkeys(node["properties"], True)
        yield Constraint(keyword, inline(schema), types)


def _is_finite(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
