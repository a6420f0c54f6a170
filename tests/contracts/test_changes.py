"""What counts as a change, for one call and for the whole contract."""

from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from lameduck.core.contracts import compare, compare_call, digest, effect_of
from tests.contracts.definitions import (
    INTEGER,
    NULL,
    NUMBER,
    READ,
    STRING,
    array,
    closed,
    record,
    returning,
    taking,
    tool,
)

BREAKING, BEHAVIOUR, HARMLESS = "breaking", "behaviour-changing", "harmless"


def worst(old, new):
    return next((change.severity for change in compare(old, new)), HARMLESS)


def stopped_at(old, new, arguments):
    return [change.path for change in compare_call(old, new, arguments)]


def unit(default):
    return record(["amount"], amount=INTEGER, unit={**STRING, "default": default})


def tagged(kind, **properties):
    return record(["kind"], kind={"const": kind}, **properties)


def test_a_changed_default_stops_only_the_call_that_relies_on_it():
    old, new = tool(unit("cents")), tool(unit("dollars"))
    [change] = compare_call(old, new, {"amount": 500})
    assert (change.path, change.old, change.new) == ("arguments.unit", "cents", "dollars")
    assert change.message == (
        'The argument `unit` defaulted to "cents" and now defaults to "dollars". '
        'Pass it explicitly: "cents" is the old meaning.'
    )
    assert compare_call(old, new, {"amount": 500, "unit": "cents"}) == []
    assert compare(old, new) == [change]


# The schema of `x` before and after, a value that is stopped, and one that passes.
NARROWED = {
    "type": ({"type": ["string", "integer"]}, STRING, 1, "a"),
    "whole numbers": (NUMBER, INTEGER, 1.5, 2.0),
    "no longer null": ({"anyOf": [STRING, NULL]}, STRING, None, "a"),
    "no longer nullable": ({**STRING, "nullable": True}, STRING, None, "a"),
    "typed at last": ({}, STRING, [], "a"),
    "enum": ({"enum": ["a", "b"]}, {"enum": ["a"]}, "b", "a"),
    "true is not 1": ({"enum": [True, 2]}, {"enum": [1, 2]}, True, 2.0),
    "new enum": (STRING, {**STRING, "enum": ["a"]}, "b", "a"),
    "maximum": ({**NUMBER, "maximum": 9}, {**NUMBER, "exclusiveMaximum": 9}, 9, 8.5),
    "draft 4 flag": (NUMBER, {**NUMBER, "minimum": 0, "exclusiveMinimum": True}, 0, 1),
    "multiple": ({**INTEGER, "multipleOf": 2}, {**INTEGER, "multipleOf": 4}, 2, 8),
    "length": (STRING, {**STRING, "maxLength": 1}, "ab", "\ud83d"),
    "pattern": (STRING, {**STRING, "pattern": "^(?!x)"}, "x", "a"),
    "format": (STRING, {**STRING, "format": "date"}, "soon", "2027-01-01"),
    "allOf": (STRING, {"allOf": [STRING, {"minLength": 2}]}, "a", "ab"),
    "not": (STRING, {**STRING, "not": {"const": "root"}}, "root", "ada"),
    "items": (array(NUMBER), array(INTEGER), [1, 1.5], [1, 2]),
    "unique items": (array(NUMBER), array(NUMBER, uniqueItems=True), [1, 1.0], [1, 2]),
    "tuple": (array([STRING, NUMBER]), array([STRING, INTEGER]), ["a", 1.5], ["a", 1, 1.5]),
    "required": (record(a=STRING), record(["a"], a=STRING), {}, {"a": ""}),
    "new and required": (record(), record(["a"], a=STRING), {}, {"a": ""}),
    "gone": (record(a=STRING, b=STRING), record(a=STRING), {"b": ""}, {"a": ""}),
    "all gone": (record(a=STRING), record(), {"a": ""}, {}),
    "map": (
        {"additionalProperties": NUMBER},
        {"additionalProperties": INTEGER},
        {"k": 1.5},
        {"k": 1},
    ),
    "map closed": ({"type": "object"}, closed(record(a=STRING)), {"b": ""}, {"a": ""}),
    "condition": (
        record(a=STRING, b=STRING),
        {**record(a=STRING, b=STRING), "if": {"required": ["a"]}, "then": {"required": ["b"]}},
        {"a": ""},
        {"b": ""},
    ),
    "one or the other": (
        record(a=STRING, b=STRING),
        {**record(a=STRING, b=STRING), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"a": "", "b": ""},
        {"b": ""},
    ),
    "union member": (
        {"oneOf": [tagged("card"), tagged("cash")]},
        {"oneOf": [tagged("card"), tagged("wire")]},
        {"kind": "cash"},
        {"kind": "card"},
    ),
}


@pytest.mark.parametrize(("before", "after", "stopped", "passes"), NARROWED.values(), ids=NARROWED)
def test_a_narrower_schema_stops_only_the_values_left_out(before, after, stopped, passes):
    old, new = taking(before), taking(after)
    assert worst(old, new) == BREAKING
    assert digest(old) != digest(new)
    assert stopped_at(old, new, {"x": stopped})[0].startswith("arguments.x")
    assert compare_call(old, new, {"x": passes}) == []
    assert compare_call(old, new, {}) == []


# Two spellings of one schema, and a value to call with.
RESPELLED = {
    "pydantic and zod optionals": (
        {"anyOf": [STRING, NULL], "default": None, "title": "X"},
        {"type": ["null", "string"]},
        None,
    ),
    "zod 3 optional": ({"anyOf": [{"not": {}}, STRING]}, STRING, "a"),
    "zod 4 integer": (INTEGER, {**INTEGER, "minimum": 1 - 2**53, "maximum": 2**53 - 1}, 1),
    "zod 4 record": ({"type": "object"}, {"type": "object", "propertyNames": STRING}, {"a": 1}),
    "enum and consts": ({"enum": ["a", "b"]}, {"oneOf": [{"const": "b"}, {"const": "a"}]}, "a"),
    "boolean": ({"type": "boolean"}, {"enum": [True, False]}, True),
    "1 and 1.0": ({**NUMBER, "default": 1}, {**NUMBER, "default": 1.0}, 1),
    "positive": ({**INTEGER, "exclusiveMinimum": 0}, {**INTEGER, "minimum": 1}, 1),
    "empty default": (array(STRING), array(STRING, default=[]), []),
    "tuples": (array([STRING]), {"type": "array", "prefixItems": [STRING]}, ["a"]),
    "merged": ({"allOf": [record(a=STRING), record(b=STRING)]}, record(b=STRING, a=STRING), {}),
    "layout": ({"description": "In  cents\n only."}, {"description": "in cents only"}, 1),
    "closed": (record(a=STRING), closed(record(a=STRING)), {"a": ""}),
    "reordered union": (
        {"anyOf": [array(STRING), array(INTEGER), record(a=STRING), record(a=INTEGER)]},
        {"anyOf": [record(a=INTEGER), record(a=STRING), array(INTEGER), array(STRING)]},
        {"a": 1},
    ),
}


@pytest.mark.parametrize(("one", "other", "value"), RESPELLED.values(), ids=RESPELLED)
def test_another_spelling_changes_nothing(one, other, value):
    for old, new in (taking(one), taking(other)), (taking(other), taking(one)):
        assert worst(old, new) == HARMLESS
        assert compare_call(old, new, {"x": value}) == compare_call(old, new, {}) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"default": 1}, {"default": True}),
        ({"default": None}, {"default": 100}),
        ({"default": True}, {}),
        ({}, {"default": "dollars"}),
        ({"default": {"title": "a"}}, {"default": {"title": "b"}}),
        ({"description": "Unit (default: cents)"}, {"description": "Unit. Defaults to dollars."}),
        (unit("cents"), unit("dollars")),
    ],
)
def test_an_omitted_argument_is_stopped_however_its_default_changed(before, after):
    assert len(compare_call(taking(before), taking(after), {})) == 1
    assert worst(taking(before), taking(after)) == BEHAVIOUR


def test_a_default_that_moves_from_the_description_into_the_schema_is_the_same():
    old = taking({**INTEGER, "description": "Rows. Defaults to 10."})
    assert compare_call(old, taking({**INTEGER, "default": 10}), {}) == []


def test_defaults_are_judged_only_where_the_call_reaches_them():
    old, new = (
        taking({"anyOf": [array({"oneOf": [tagged("a", pay=unit(u)), tagged("b")]}), NULL]})
        for u in ("cents", "dollars")
    )
    explicit = {"kind": "a", "pay": {"amount": 1, "unit": "cents"}}
    assert compare_call(old, new, {"x": [{"kind": "b"}, explicit]}) == []
    assert compare_call(old, new, {"x": None}) == compare_call(old, new, None) == []
    relying = [explicit, {"kind": "a", "pay": {"amount": 1}}]
    assert stopped_at(old, new, {"x": relying}) == ["arguments.x[].pay.unit"]


def test_arguments_that_come_or_go_stop_no_call_that_leaves_them_out():
    old, new = tool(record(a=STRING, b=STRING)), tool(record(a=STRING, c={"default": 3}))
    assert compare_call(old, new, {"a": ""}) == compare_call(old, new, {"c": 1}) == []
    assert [(c.severity, c.path) for c in compare(old, new)] == [
        (BREAKING, "arguments.b"),
        (HARMLESS, "arguments.c"),
    ]


def test_a_caller_that_uses_what_is_new_is_not_stopped_by_its_description():
    assert compare_call(tool(), taking({"description": "New"}), {"x": 1}) == []
    old, new = {"enum": ["a"], "description": "A"}, {"enum": ["a", "b"], "description": "A or b"}
    assert compare_call(taking(old), taking(new), {"x": "b"}) == []
    card, wire = (tagged(kind, fee={"default": kind}) for kind in ("card", "wire"))
    assert (
        compare_call(taking(card), taking({"oneOf": [card, wire]}), {"x": {"kind": "wire"}}) == []
    )


@pytest.mark.parametrize("keyword", ["format", "contentEncoding"])
def test_a_string_that_is_read_another_way_stops_a_write(keyword):
    old, new = (taking({**STRING, keyword: name}) for name in ("base64", "base32"))
    assert stopped_at(old, new, {"x": "AAAA"}) == ["arguments.x"]
    assert compare_call(old, new, {}) == compare_call(taking(STRING), new, {"x": "AAAA"}) == []


def test_a_call_that_was_never_valid_is_left_to_the_server():
    old = tool(record(["a"], a=INTEGER))
    new = tool(record(["a"], a={**INTEGER, "maximum": 5}, b=STRING))
    assert compare_call(old, new, {}) == compare_call(old, new, {"a": "3"}) == []


def test_an_undeclared_argument_is_stopped_once_the_server_rejects_it():
    [change] = compare_call(taking(STRING), tool(closed(record(x=STRING))), {"hunter2": 1})
    assert 'Pass only ["x"]' in change.message
    assert "hunter2" not in repr(change)


@pytest.mark.parametrize("name", ["title", "default", "description", "$ref", "type", "required"])
def test_a_property_may_be_named_like_a_keyword(name):
    old, new = tool(record(**{name: STRING})), tool(record(**{name: INTEGER}))
    assert digest(old) != digest(new) != digest(tool())
    assert stopped_at(old, new, {name: "a"}) == stopped_at(old, tool(), {name: "a"}) != []


@pytest.mark.parametrize(
    ("annotations", "writes"), [({}, True), ({"idempotentHint": True}, True), (READ, False)]
)
def test_another_unit_stops_any_call_and_a_first_one_a_write(annotations, writes):
    none, old, new = (
        taking({**INTEGER, **described}, annotations=annotations)
        for described in ({}, {"description": "In cents"}, {"description": "In dollars"})
    )
    assert compare_call(old, new, {"x": 5})
    assert bool(compare_call(none, new, {"x": 5})) is writes
    assert compare_call(old, new, {}) == compare_call(old, none, {"x": 5}) == []
    assert worst(old, new) == BEHAVIOUR


def test_a_tools_own_description_stops_a_write_only_where_it_describes_a_passed_argument():
    def documented(summary, unit):
        text = f"{summary}\n\nArgs:\n    x (int): The amount,\n        in {unit}.\n    y: A note."
        return tool(record(x=INTEGER, y=STRING), description=text)

    old = documented("Pay.", "cents")
    assert compare_call(old, documented("Pay a bill.", "cents"), {"x": 1}) == []
    assert worst(old, documented("Pay a bill.", "cents")) == BEHAVIOUR
    assert compare_call(old, documented("Pay.", "dollars"), {"y": ""}) == []
    assert stopped_at(old, documented("Pay.", "dollars"), {"x": 1}) == ["arguments.x"]
    moved = tool(record(x={**INTEGER, "description": "The amount, in cents."}), description="Pay.")
    assert compare_call(old, moved, {"x": 1}) == []


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        (None, READ, HARMLESS),
        (None, {"destructiveHint": True, "readOnlyHint": False}, HARMLESS),
        (READ, {**READ, "destructiveHint": True}, HARMLESS),
        (READ, None, BREAKING),
        (READ, {"destructiveHint": False, "idempotentHint": True}, BREAKING),
        ({"destructiveHint": False}, {"idempotentHint": True}, BREAKING),
        ({"idempotentHint": True}, {}, BREAKING),
        ({"openWorldHint": False}, {}, BEHAVIOUR),
    ],
)
def test_a_tool_that_became_more_destructive_is_stopped(before, after, severity):
    old, new = tool(annotations=before), tool(annotations=after)
    assert worst(old, new) == severity
    assert stopped_at(old, new, {}) == (["annotations"] if severity == BREAKING else [])


@pytest.mark.parametrize(
    ("annotations", "effect"),
    [
        (None, "write"),
        ({"readOnlyHint": "false"}, "write"),
        ({"idempotentHint": True}, "idempotent"),
        ({**READ, "idempotentHint": False}, "read"),
    ],
)
def test_the_effect_is_read_from_the_annotations(annotations, effect):
    assert effect_of(tool(annotations=annotations)) == effect


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        (None, record(a=STRING), HARMLESS),
        (record(a=STRING), None, BREAKING),
        (record(a=STRING), record(["b"], a=STRING, b=STRING), HARMLESS),
        (closed(record(a=STRING)), closed(record(a=STRING, b=STRING)), BREAKING),
        (closed(record(a=STRING)), record(a=STRING), HARMLESS),
        (record(["a"], a=STRING), record(a=STRING), BREAKING),
        (record(["a"], a=STRING), record(), BREAKING),
        (record(a=STRING, b=STRING), record(a=STRING), BEHAVIOUR),
        (record(a=NUMBER), record(a=INTEGER), HARMLESS),
        (array(INTEGER), array(STRING), BREAKING),
        (record(a=STRING), {"properties": {"a": STRING}}, HARMLESS),
        (record(a=array(INTEGER)), record(a=array(NUMBER)), BREAKING),
        (record(a={"enum": ["x"]}), record(a={"enum": ["x", "y"]}), BREAKING),
        (record(a={"default": 1}), record(a={"default": 2}), HARMLESS),
    ],
)
def test_a_result_that_the_client_would_reject_stops_the_call(before, after, severity):
    old, new = returning(before), returning(after)
    assert worst(old, new) == severity
    assert bool(compare_call(old, new, {})) is (severity == BREAKING)


def test_pydantic_models_are_compared_by_meaning_and_not_by_name():
    def listed(prefix, default):
        units = Enum(f"{prefix}Unit", {"a": "cents", "b": "dollars"}, type=str)
        leaf = create_model(f"{prefix}Leaf", kind=(Literal["leaf"], ...), unit=(units, default))

        class Branch(BaseModel):
            kind: Literal["branch"]
            parts: "list[Annotated[leaf | Branch, Field(discriminator='kind')]]"

        return tool(create_model(prefix, x=(Branch | None, None)).model_json_schema())

    deep = {"kind": "leaf"}
    for _ in range(3):
        deep = {"kind": "branch", "parts": [deep]}
    old, renamed, new = listed("A", "cents"), listed("B", "cents"), listed("B", "dollars")
    assert worst(old, renamed) == HARMLESS
    assert compare_call(old, renamed, {"x": deep}) == []
    assert stopped_at(old, new, {"x": deep}) == ["arguments.x.parts[].parts[].parts[].unit"]
    assert [change.path for change in compare(old, new)] == ["arguments.x.parts[].unit"]


def test_the_digest_is_stable_and_ignores_presentation():
    bare = tool(record(["a", "b"], a={"enum": [1, 2]}, b=STRING), description="Pay")
    dressed = tool(
        {"title": "T", **record(["b", "a"], b={**STRING, "title": "B"}, a={"enum": [2.0, 1]})},
        description="Pay.\n",
        title="Pay",
        annotations={"title": "Pay", "readOnlyHint": False},
        _meta={"lameduck/standing": {}},
    )
    assert digest(bare) == digest(dressed) == "5a9d95fc459bcaf66a7de59300698065"
    assert [change.severity for change in compare(bare, dressed)] == [HARMLESS]
    assert compare(bare, {**bare, "_meta": {"a": 1}}) == []
