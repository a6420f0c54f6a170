"""A contract's shape, as each release registers it."""

from dataclasses import dataclass, make_dataclass
from datetime import date

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, field_validator

from lameduck.core.drafts import tools
from lameduck.core.drafts.shape import Shape
from lameduck.core.drafts.terms import Terms
from tests.lifecycle.enquiry import NOTE, refusal


@dataclass
class Slot:
    day: date
    seats: int = 2


class Booking(BaseModel):
    day: date
    seats: int = Field(2, alias="numberOfSeats")

    @field_validator("day")
    @classmethod
    def on_a_weekday(cls, day):
        if day.weekday() > 4:
            raise ValueError("we are shut at weekends")
        return day


class Tree(BaseModel):
    children: list["Tree"] = []


def serve(quick, shape, name="room"):
    return quick.life.contract(name, 1, shape, complete=lambda draft: draft.value)


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        (Slot, Slot(date(2030, 6, 3))),
        (Booking, Booking(day=date(2030, 6, 3))),
        ({"properties": {"day": {"type": "string"}}, "required": ["day"]}, {"day": "2030-06-03"}),
    ],
)
def test_the_handler_gets_the_contracts_own_type(quick, shape, value):
    room = serve(quick, shape)
    for payload in ({"day": "2030-06-03"}, value):
        assert room.complete("ada", room.open("ada", payload).id) == value


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return {"it": value}


@pytest.mark.parametrize(
    ("shape", "payload", "says"),
    [
        (Slot, {}, '"day" is a required property'),
        (Slot, {"day": "2030-06-03", "seats": "2"}, "seats: "),
        (Slot, {"day": "2030-06-03", "note": "x"}, "'note' was unexpected"),
        (Slot, {"day": "Monday"}, "date"),
        (Booking, {"day": "2030-06-01"}, "day: Value error, we are shut at weekends"),
        (Booking, {"day": "2030-06-03", "seats": 4}, "'seats' was unexpected"),
        ({}, ["a list"], "object"),
        ({}, None, "object"),
        ({}, {"it": float("nan")}, "not JSON"),
        ({}, {"it": object()}, "not JSON"),
        ({}, {"it": "\ud83d"}, "surrogate"),
        ({}, {"it": "x" * 5 * 2**20}, "larger than 4 MiB"),
        ({}, nested(70), "nested over 64"),
        ({}, nested(100_000), "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_that_does_not_fit_is_refused_with_its_cause(quick, shape, payload, says):
    with refusal("INVALID_V1_INPUT") as caught:
        serve(quick, shape).open("ada", payload)
    assert says in caught.value.message
    assert quick.counts("room@1") == {}


def test_any_text_and_number_comes_back_as_it_went_in(stored):
    room, payload = serve(stored, {}), {"\0 $": ["é😀\0\r\n", 2**70, 0.1, None, {"$": "int"}]}
    assert room.resume("åda", room.open("åda", payload).id).payload == payload


@pytest.mark.parametrize(
    "fields",
    [
        [("text", str)],
        [("note", int), ("seats", int, 2)],
        [("note", str), ("title", str), ("seats", int, 2)],
        [("note", str), ("seats", int, 4)],
        [("note", str)],
    ],
)
def test_a_known_version_with_an_incompatible_shape_fails_at_start_up(quick, fields):
    serve(quick, make_dataclass("Old", [("note", str), ("seats", int, 2)]))
    with pytest.raises(ValueError, match=r"room@1 is known with another shape.*new version"):
        serve(quick, make_dataclass("New", fields))


def test_a_wider_shape_is_taken_and_can_be_rolled_back(stored):
    old = make_dataclass("Old", [("note", str)])
    new = make_dataclass("New", [("note", str), ("seats", int, 2)], namespace={"__doc__": "Hi."})
    before = serve(stored, old).open("ada", NOTE).id
    after = serve(stored, new).open("ada", NOTE | {"seats": 9}).id
    room = serve(stored, old)
    assert room.complete("ada", before) == old(**NOTE)
    with refusal("INVALID_V1_INPUT"):  # Not sent without its seats.
        room.complete("ada", after)
    assert serve(stored, new).complete("ada", after).seats == 9


@pytest.mark.parametrize(
    ("name", "version", "shape"),
    [
        *[(name, 1, {}) for name in ("", "a b", "a@1", "é", "x" * 41)],
        *[("room", version, {}) for version in (0, -1, 1.5, "1", True, 10**9)],
        *[("room", 1, shape) for shape in (int, None, {"type": "array"}, {"required": 3})],
        ("room", 1, {"$ref": "other.json"}),
        ("request", 1, {}),
    ],
)
def test_a_contract_that_cannot_work_is_refused_when_it_is_registered(quick, name, version, shape):
    with pytest.raises((TypeError, ValueError)):
        quick.life.contract(name, version, shape, complete=print)


@pytest.mark.parametrize(
    "shape", [Tree, {"properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}]
)
def test_a_recursive_shape_means_the_same_inside_the_update_tool(shape):
    terms = Terms("tree@1", "tree", "r", None, None, 0)
    schema = tools.definition("update", terms, Shape(shape).schema, None)["inputSchema"]
    valid = jsonschema_rs.validator_for(schema, offline=True).is_valid
    assert valid({"draft_id": "d", "payload": {"children": [{"children": []}]}})
    assert not valid({"draft_id": "d", "payload": {"children": [{"children": 3}]}})
