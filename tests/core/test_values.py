import bisect
import enum
import math
from collections import Counter, OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lameduck import Standing
from lameduck.core import quota
from lameduck.core.evidence import Evidence
from lameduck.core.masks import scrubbed, secrecy
from lameduck.core.times import SECOND, micros, parse_time, span
from lameduck.store.values import arguments, codec

NOON = datetime(2030, 6, 30, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("now", 0),
        ("+2h", 2),
        (" +1h30m", 1.5),
        ("2030-06-30T12:00Z", 0),
        ("2030-06-30 12:00:00 UTC", 0),
        ("2030-06-30t14:00+02:00", 0),
        ("2030-06-30Z", -12),
        ("2030-06-30+02:00", -14),
    ],
)
def test_times_are_read_as_people_type_them(text, hours):
    assert parse_time(text, micros(NOON)) == NOON + timedelta(hours=hours)


@pytest.mark.parametrize("text", ["2030-06-30", "2030-06-30T12:00"])
def test_a_time_with_no_zone_is_refused_by_name(text):
    with pytest.raises(ValueError, match="no time zone"):
        parse_time(text, 0)


def test_a_capital_m_is_not_taken_for_minutes():
    with pytest.raises(ValueError, match="not a duration"):
        span("6M")


@given(st.text(max_size=40) | st.from_regex(r"[+0-9TZ:. -]{1,30}[hd]?", fullmatch=True))
def test_any_text_is_a_time_or_a_value_error(text):
    try:
        assert parse_time(text, 0).utcoffset() == timedelta(0)
    except ValueError as error:
        assert str(error)


@given(st.integers(1, 30), st.lists(st.integers(0, 20 * SECOND), min_size=1, max_size=150))
def test_a_declared_limit_holds_in_every_window(limit, pauses):
    evidence = Evidence("a", "me", Standing(limit=limit, per=60, source="limit"))
    now, made = 10**15, []
    for pause in pauses:
        now += pause
        supply = quota.supply(evidence, now)
        if not supply.available:
            assert 0 < supply.refills[0][0] - now <= 60 * SECOND
            now = supply.refills[0][0]
            assert quota.supply(evidence, now).available
        evidence = msgspec.structs.replace(evidence, usage=quota.spend(evidence, now))
        made.append(now)
        assert len(made) - bisect.bisect_right(made, now - 60 * SECOND) <= limit
        assert len(evidence.usage) <= 21


class Colour(enum.StrEnum):
    RED = "red"


class Pair(NamedTuple):
    left: int
    right: Colour


@dataclass(frozen=True)
class Price:
    cents: int

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)


@attrs.define
class Line:
    price: Price


class Tag(msgspec.Struct):
    names: set


class Order(pydantic.BaseModel, extra="allow"):
    id: UUID = pydantic.Field(alias="ID")
    notes: list[str] = []
    rush: bool = False


VALUES = [
    (1, [2.0, None], {"$": "tuple", "v": 1}),
    {1: "a", (2, 3): b"\xff", "é": "\ud83d"},
    {frozenset({1}), 2**200, -(2**200), math.inf},
    [NOON, NOON.astimezone(ZoneInfo("Europe/Oslo")), date(2030, 1, 2), timedelta(1, 2, 3)],
    [Decimal("1.10"), Path("a/b"), UUID(int=7), 1j, OrderedDict(b=1, a=2), Counter("aab")],
    [Pair(1, Colour.RED), Line(Price(2)), Tag({"x"})],
    Order(ID=UUID(int=1), notes=["n"], more=(1, 2)),
]


@pytest.mark.parametrize("value", VALUES)
def test_a_result_comes_back_with_its_types(value):
    back = codec.load(codec.dump(value))
    assert back == value
    assert type(back) is type(value)
    assert isinstance(value, set) or repr(back) == repr(value)
    msgspec.json.encode(codec.shown(codec.dump(value)))


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
nested = st.recursive(
    leaves | st.binary(),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.sampled_from(["$", "v", "class", 1]) | st.text(), inner)
    ),
)


@given(nested)
def test_any_plain_value_comes_back_the_same(value):
    assert repr(codec.load(codec.dump(value))) == repr(value)


def test_a_value_that_holds_itself_is_refused_as_a_result_and_allowed_as_an_argument():
    loop = []
    loop += [loop, loop]
    with pytest.raises(codec.Unstorable, match="holds itself"):
        codec.dump(loop)
    assert b"opaque" in arguments.write({"x": loop}).body


def test_reading_makes_no_class_but_one_of_data():
    body = b'{"$":"record","class":"pathlib:Path","v":{}}'
    with pytest.raises(codec.Unstorable):
        codec.load(body)


@pytest.mark.parametrize(
    "key", ["password", "X-Api-Key", "apiKey", "access_token", "Authorization", "client_secret"]
)
def test_secret_looking_keys_are_known(key):
    assert secrecy(key)


@pytest.mark.parametrize(
    "key", ["max_tokens", "page_token", "nextToken", "author", "key", "secretary", "passenger"]
)
def test_ordinary_keys_are_not_secrets(key):
    assert not secrecy(key)


@pytest.mark.parametrize(
    "text",
    [
        "GET https://x.test/v1?api_key=hunter22&a=1 failed",
        "Authorization: Bearer hunter22abc",
        "postgresql://ada:hunter22@db/x",
        "{'password': 'a hunter22'}",
        "Incorrect key sk-hunter22abcdefgh",
    ],
)
def test_credentials_quoted_in_a_message_are_scrubbed(text):
    assert "hunter22" not in scrubbed(text)


def test_an_ordinary_message_is_left_as_it_is():
    text = "Invalid token: expired. Basic authentication is off; retry=5"
    assert scrubbed(text) == text


def test_a_fraction_of_a_second_gains_no_microsecond():
    assert [span(length) for length in (1.1, "1.1s", 1e-9)] == [1_100_000, 1_100_000, 1]
