"""The comparison against a validator, on generated schemas and edits of them."""

import copy
import random

import jsonschema_rs
import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from lameduck.core.contracts import compare, compare_call, digest
from lameduck.core.contracts.canonical import ROLES
from tests.contracts.definitions import array, closed, record, returning, tool

CASES = 600
NAMES = ["a", "title", "default"]
SCALARS = [None, True, False, 0, 1, 2.0, 2.5, 7, "", "a", "abc"]
LIMITS = {
    "number": [{"minimum": 1}, {"exclusiveMinimum": 1}, {"maximum": 2}, {"multipleOf": 2}],
    "string": [{"minLength": 1}, {"maxLength": 2}, {"pattern": "^a"}],
}
LIMITS["integer"] = LIMITS["number"]


def a_schema(dice, depth):
    kinds = ["scalar", "scalar", "enum"] + ["record", "array", "map", "union", "ref"] * (depth > 0)
    match dice.choice(kinds):
        case "scalar":
            kind = dice.choice(["null", "boolean", *LIMITS])
            return {"type": kind, **dice.choice([{}, *LIMITS.get(kind, [])])}
        case "enum":
            return {"enum": dice.sample(SCALARS, dice.randint(1, 3))}
        case "record":
            return a_record(dice, depth - 1)
        case "array":
            return array(a_schema(dice, depth - 1), **dice.choice([{}, {"minItems": 1}]))
        case "map":
            return {"type": "object", "additionalProperties": a_schema(dice, depth - 1)}
        case "union":
            return {"anyOf": [a_schema(dice, depth - 1) for _ in range(2)]}
    return {"anyOf": [{"$ref": "#"}, {"type": "null"}]}


def a_record(dice, depth):
    names = dice.sample(NAMES, dice.randint(1, 3))
    required = [name for name in names if dice.random() < 0.3]
    return closed(record(required, **{name: a_schema(dice, depth) for name in names}))


def edited(dice, schema):
    schema = node = copy.deepcopy(schema)
    while True:
        holder = node.get("properties") or node.get("anyOf") or node
        keys = range(2) if isinstance(holder, list) else list(holder)
        keys = [key for key in keys if isinstance(holder[key], dict)]
        node = holder[key := dice.choice(keys)]
        if dice.random() < 0.4 or not any(isinstance(v, dict) for v in node.values()):
            holder[key] = dice.choice([a_schema(dice, 1), {"anyOf": [a_schema(dice, 1), node]}])
            return schema


def a_value(dice, root, node, depth=0):
    if depth > 6:
        return None
    if "$ref" in node or "anyOf" in node:
        return a_value(dice, root, dice.choice(node.get("anyOf", [root])), depth + 1)
    if "properties" in node:
        names = [n for n in node["properties"] if n in node["required"] or dice.random() < 0.7]
        return {n: a_value(dice, root, node["properties"][n], depth + 1) for n in names}
    if "additionalProperties" in node:
        return {dice.choice(NAMES): a_value(dice, root, node["additionalProperties"], depth + 1)}
    if "items" in node:
        return [a_value(dice, root, node["items"], depth + 1) for _ in range(dice.randint(0, 2))]
    return dice.choice([value for value in SCALARS if jsonschema_rs.is_valid(node, value)])


def cases():
    """An old schema, an edit of it, a value valid under the old, and whether it still is."""
    for seed in range(CASES):
        dice = random.Random(seed)
        old = a_record(dice, 2)
        new = edited(dice, old)
        old, new = dice.sample([old, new], 2)
        for value in (a_value(dice, old, old) for _ in range(3)):
            if jsonschema_rs.is_valid(old, value):
                yield old, new, value, jsonschema_rs.is_valid(new, value)


def test_a_call_is_stopped_exactly_when_it_no_longer_validates():
    outcomes = []
    for old, new, value, valid in cases():
        assert (compare_call(tool(old), tool(new), value) == []) is valid, (old, new, value)
        outcomes.append(valid)
    assert min(outcomes.count(True), outcomes.count(False)) > CASES / 2


def test_whatever_breaks_one_call_or_one_result_is_a_breaking_change():
    for old, new, value, valid in cases():
        if not valid:
            assert compare(tool(old), tool(new))[0].severity == "breaking", (old, new, value)
            assert compare_call(returning(new), returning(old), {}), (old, new, value)
            assert digest(tool(old)) != digest(tool(new))


def respelled(node, defs):
    """The same schema with its parts reversed, titled and moved behind references."""
    node = dict(reversed(node.items()))
    for key, value in node.items():
        if key == "properties":
            node[key] = {name: respelled(value[name], defs) for name in reversed(value)}
        elif key == "anyOf":
            node[key] = [respelled(option, defs) for option in reversed(value)]
        elif isinstance(value, dict):
            node[key] = respelled(value, defs)
    defs[name := f"d{len(defs)}"] = {**node, "title": "T"}
    return {"allOf": [{"$ref": f"#/$defs/{name}"}]}


def test_respelling_a_schema_is_harmless():
    for seed in range(CASES):
        old, defs = a_record(random.Random(seed), 3), {}
        new = {**respelled(old, defs), "$defs": defs}
        found = compare(tool(old, outputSchema=old), tool(new, outputSchema=new))
        assert [change.path for change in found] == ["definition"], old


KEYS = st.sampled_from(
    [*ROLES, "$ref", "default", "description", "const", "minimum", "multipleOf", "pattern", "x"]
)
JUNK = st.recursive(
    st.sampled_from([*SCALARS, float("nan"), 10**400, "#", "#/x", "object", "array", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(JUNK, JUNK, JUNK)
def test_malformed_definitions_never_raise(one, other, value):
    old, new = (tool(record(x=junk), outputSchema=junk, annotations=junk) for junk in (one, other))
    assert msgspec.json.encode(compare(old, new) + compare_call(old, new, {"x": value}))
    assert compare(old, copy.deepcopy(old)) == []
    if digest(old) == digest(new):
        assert compare_call(old, new, {"x": value}) == []
