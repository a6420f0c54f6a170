"""A schema as the forms that a value may take, however its generator chose to spell them.

References, `allOf`, `anyOf`, lists of types, `nullable`, `const` and `enum` all end here, so that
pydantic's and zod's spellings of one contract come out the same.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from lameduck.core.contracts.canonical import PRESENTATION, Role, fingerprint, role_below
from lameduck.core.contracts.limits import Constraint, limits_in

MAX_STEPS = 200_000
MAX_DEPTH = 64

MISSING: Any = object()
TYPES = ("null", "boolean", "number", "string", "array", "object")

Node = dict[str, Any]
_UNREAD = PRESENTATION | {"description", "default", "$defs", "definitions", "$id", "$anchor"}


class TooComplex(Exception):
    """A schema is past the limits of size or nesting."""


class Schema:
    """One schema document, read lazily and within a budget."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._shapes: dict[tuple[int, ...], Shape] = {}
        self._limits: dict[int, list[Constraint]] = {}
        self._steps = 0

    def spend(self, steps: int = 1, depth: int = 0) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or depth > MAX_DEPTH:
            raise TooComplex

    def shape(self, nodes: Iterable[Any]) -> "Shape":
        """The shape of a value that must meet all these nodes: one object for the same nodes."""
        unique = {id(node): node for node in nodes}
        if (key := tuple(unique)) not in self._shapes:
            self._shapes[key] = Shape(self, list(unique.values()))
        return self._shapes[key]

    def limits(self, node: Node) -> list[Constraint]:
        if id(node) not in self._limits:
            found = self._limits[id(node)] = list(limits_in(node, self.inline))
            if self._overlap(part(node, "oneOf", list) or []):
                found.append(Constraint("oneOf", self.inline({"oneOf": node["oneOf"]})))
        return self._limits[id(node)]

    def _overlap(self, options: list[Any]) -> bool:
        """Whether a value may meet two options. If not, `oneOf` says no more than `anyOf`."""
        earlier: list[Form] = []
        for option in options:
            forms = self.shape([option]).forms
            self.spend(len(forms) * len(earlier) // 16)
            if not all(form.excludes(other) for form in forms for other in earlier):
                return True
            earlier += forms
        return False

    def target(self, reference: Any) -> Any:
        """What a reference points to inside this document, or None."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        anchor, *steps = unquote(reference[1:]).split("/")
        node = self._anchors.get(anchor) if anchor else self.root
        for step in steps:
            if isinstance(node, list):
                node = {str(index): member for index, member in enumerate(node)}
            node = part(node, step.replace("~1", "/").replace("~0", "~"), object)
        return node

    @cached_property
    def _anchors(self) -> dict[str, Any]:
        nodes = [self.root, *(part(self.root, "$defs", dict) or {}).values()]
        return {name: node for node in nodes if (name := part(node, "$anchor", str))}

    def alternatives(self, nodes: list[Any], above: tuple[int, ...] = ()) -> list[list[Node]]:
        """Every way to meet all of `nodes`, each as the plain nodes that apply, outermost first."""
        ways: list[list[Node]] = [[]]
        for node in nodes:
            ways = self._both(ways, self._ways(node, above))
        return ways

    def _ways(self, node: Any, above: tuple[int, ...]) -> list[list[Node]]:
        self.spend(depth=len(above))
        if node is False or part(node, "not", object) in ({}, True):
            return []
        if not isinstance(node, dict) or id(node) in above:
            return [[]]
        above = (*above, id(node))
        parts = [self.target(node.get("$ref")), *(part(node, "allOf", list) or ())]
        ways = self._both([[node]], self.alternatives(parts, above))
        for keyword in ("anyOf", "oneOf"):
            if options := part(node, keyword, list):
                ways = self._both(ways, [way for o in options for way in self._ways(o, above)])
        if node.get("nullable") is True:
            ways.append([{"type": "null"}])
        return ways

    def _both(self, left: list[list[Node]], right: list[list[Node]]) -> list[list[Node]]:
        if right == [[]]:
            return left
        self.spend(len(left) * len(right) * (1 + sum(map(len, left[:1] + right[:1])) // 16))
        return [first + second for first in left for second in right]

    def inline(self, node: Any, role: Role = "schema", above: tuple[int, ...] = ()) -> Any:
        """A copy with no reference and no prose. A cycle is cut where it closes."""
        self.spend(depth=len(above))
        if role in ("value", "set") or not isinstance(node, dict | list):
            return node
        if id(node) in above:
            return True
        above = (*above, id(node))
        if isinstance(node, list):
            return [self.inline(member, role, above) for member in node]
        copy = {
            key: self.inline(value, role_below(role, key), above)
            for key, value in node.items()
            if role != "schema" or not (key in _UNREAD or key in ("$ref", "$dynamicRef"))
        }
        if role == "schema" and (target := self.target(node.get("$ref"))) is not None:
            target = self.inline(target, role, above)
            return {"allOf": [copy, target]} if copy else target
        return copy


class Shape:
    """What may stand at one place in the arguments or the result."""

    def __init__(self, schema: Schema, nodes: list[Any]) -> None:
        self.schema = schema
        self.nodes = nodes

    @cached_property
    def _ways(self) -> list[list[Node]]:
        return self.schema.alternatives(self.nodes)

    @cached_property
    def forms(self) -> list["Form"]:
        return [form for way in self._ways for form in _forms(self.schema, way)]

    def candidates(self, value: Any) -> list["Form"]:
        """The forms that may accept a value. In a large union, its tag finds them at once."""
        tag, by_tag = self._index
        if not by_tag or (tag is not None and not (isinstance(value, dict) and tag in value)):
            return self.forms
        return by_tag.get(fingerprint(value if tag is None else value[tag]), self.forms)

    @cached_property
    def _index(self) -> tuple[str | None, dict[str, list["Form"]]]:
        """The property that tells the forms apart (None: the value does), and the forms by it."""
        forms = [form for form in self.forms if form.type != "null"]
        names: list[str | None] = [None, *forms[0].tags] if len(forms) > 1 else []
        for name in names:
            tags = [form.values if name is None else form.tags.get(name) for form in forms]
            if all(tags):
                index: dict[str, list[Form]] = {}
                for form, tag in zip(forms, tags, strict=True):
                    for key in tag or ():
                        index.setdefault(key, []).append(form)
                if len(index) > 1:
                    return name, index
        return None, {}

    @cached_property
    def default(self) -> Any:
        return self.annotation("default")

    def annotation(self, keyword: str) -> Any:
        """The outermost value of a keyword, or MISSING."""
        nodes = (node for way in self._ways for node in way)
        return next((node[keyword] for node in nodes if keyword in node), MISSING)

    @cached_property
    def unresolved(self) -> list[str]:
        """The references that lead out of the document or nowhere."""
        found = (part(node, "$ref", str) for way in self._ways for node in way)
        return sorted({ref for ref in found if ref and self.schema.target(ref) is None})


@dataclass(eq=False)
class Form:
    """One alternative of a shape: a single type, and all that limits it."""

    schema: Schema
    nodes: list[Node]
    type: str
    values: dict[str, Any] | None = field(repr=False)  # By fingerprint; None allows any.

    def _parts(self, keyword: str, kind: Any) -> list[Any]:
        return [node[keyword] for node in self.nodes if isinstance(node.get(keyword), kind)]

    @cached_property
    def descriptions(self) -> list[str]:
        return [text for text in self._parts("description", str) if text.strip()]

    @cached_property
    def encodings(self) -> dict[str, str]:
        """What says how to read a string, such as base64 or a format of the server's own."""
        keywords = (
            ("format", "contentEncoding", "contentMediaType") if self.type == "string" else ()
        )
        return {keyword: found[0] for keyword in keywords if (found := self._parts(keyword, str))}

    @cached_property
    def limits(self) -> list[Constraint]:
        found = (limit for node in self.nodes for limit in self.schema.limits(node))
        return [limit for limit in found if self.type in limit.types]

    @cached_property
    def required(self) -> dict[str, None]:
        names = (name for names in self._parts("required", list) for name in names)
        return dict.fromkeys(name for name in names if isinstance(name, str))

    @cached_property
    def properties(self) -> dict[str, Shape]:
        nodes: dict[str, list[Any]] = {}
        for declared in self._parts("properties", dict):
            self.schema.spend(len(declared))
            for name, node in declared.items():
                nodes.setdefault(name, []).append(node)
        return {name: self.schema.shape(found) for name, found in nodes.items()}

    @property
    def names(self) -> list[str]:
        return [*self.properties, *self.required]

    @cached_property
    def declares(self) -> bool:
        """Whether it is a record, with a list of properties, and not a map."""
        return bool(self._parts("properties", dict)) and bool(
            self.properties or not self.rest.nodes
        )

    @property
    def open(self) -> bool:
        """Whether undeclared properties are meant to be used, and not merely never forbidden."""
        return bool(self.rest.nodes) or not self.declares

    @cached_property
    def rest(self) -> Shape:
        """The shape of a property that is not declared."""
        keywords = ("additionalProperties", "unevaluatedProperties")
        plain = (node for node in self.nodes if "patternProperties" not in node)
        return self.schema.shape(node[k] for node in plain for k in keywords if k in node)

    @cached_property
    def tags(self) -> dict[str, set[str]]:
        """The properties that hold fixed values, as the members of a tagged union have."""
        forms = {name: shape.forms for name, shape in self.properties.items()}
        return {name: set(f[0].values) for name, f in forms.items() if len(f) == 1 and f[0].values}

    def has_place_for(self, value: Any) -> bool:
        """Whether a value of its type is among its fixed values, or bears its tag."""
        if self.values is not None:
            return fingerprint(value) in self.values
        fixed = (name for name, tag in self.tags.items() if len(tag) == 1 and name in value)
        return self.type != "object" or all(fingerprint(value[n]) in self.tags[n] for n in fixed)

    def excludes(self, other: "Form") -> bool:
        """Whether a type, a fixed value or a tag tells the two apart."""
        if not (includes(self.type, other.type) or includes(other.type, self.type)):
            return True
        if self.values and other.values:
            return self.values.keys().isdisjoint(other.values)
        return any(tag.isdisjoint(other.tags.get(name, tag)) for name, tag in self.tags.items())

    @cached_property
    def positions(self) -> int:
        """How many leading items have a shape of their own."""
        return max(
            map(len, self._parts("prefixItems", list) + self._parts("items", list)), default=0
        )

    def item(self, index: int) -> Shape:
        nodes = []
        for node in self.nodes:
            leading, rest = node.get("prefixItems"), node.get("items")
            if isinstance(rest, list):  # Draft 7 spells a tuple this way.
                leading, rest = rest, node.get("additionalItems")
            if isinstance(leading, list) and index < len(leading):
                nodes.append(leading[index])
            elif rest is not None:
                nodes.append(rest)
        return self.schema.shape(nodes)


def _forms(schema: Schema, nodes: list[Node]) -> list[Form]:
    schema.spend(len(nodes))
    types = {*TYPES, "integer"}
    values: dict[str, Any] | None = None
    for node in nodes:
        if named := part(node, "type", str | list):
            named = [named] if isinstance(named, str) else named
            types = {t for t in types if any(includes(name, t) for name in named)}
        for listed in (part(node, "enum", list), [node["const"]] if "const" in node else None):
            if listed is not None:
                schema.spend(len(listed) // 16)
                found = {fingerprint(value): value for value in listed}
                values = found if values is None else {k: found[k] for k in found if k in values}
    forms = []
    for name in TYPES:
        name = "integer" if name == "number" and name not in types else name
        own = values and {k: v for k, v in values.items() if includes(name, type_of(v))}
        if name in types and own != {}:
            forms.append(Form(schema, nodes, name, own))
    return forms


def type_of(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float():
            return "integer" if isinstance(value, int) or value.is_integer() else "number"
        case dict():
            return "object"
        case list() | tuple():
            return "array"
    return "string"


def includes(wide: Any, narrow: str) -> bool:
    return bool(wide == narrow or (wide, narrow) == ("number", "integer"))


def part(node: Any, key: str, kind: Any) -> Any:
    """`node[key]` if it is there and of this kind, else None: a schema may hold anything."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, kind) else None
