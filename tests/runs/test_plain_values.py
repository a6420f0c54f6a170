"""A value that is JSON as it stands is stored without being copied, as the same bytes."""

import enum
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from lameduck.store.values import arguments, codec


class Name(enum.StrEnum):
    A = "a"


ODD = ["é", "\ud83d", "db://ada:hunter22@host", "ada@host", Name.A, 2**63, b"", (1,), float("nan")]
KEYS = st.sampled_from(["a", "b", "B", "_"] * 4 + ["$", "é", "token", "password", 1, Name.A])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


def stored(value):
    try:
        result = codec.dump(value)
    except codec.Unstorable:
        result = None
    return result, arguments.write({"z": 1, "value": value})


def within(depth):
    return [within(depth - 1)] if depth else []


@settings(max_examples=300)
@given(VALUES)
@example([{"a": 1}, {Name.A: 1}])
@example(within(codec.MAX_DEPTH))
@example(within(codec.MAX_DEPTH + 1))
def test_it_is_stored_as_the_writers_would(value):
    with mock.patch.object(codec, "is_plain", return_value=False):
        written = stored(value)
    assert stored(value) == written


def test_it_is_not_copied():
    value = [{"id": number, "name": "Zoë", "tags": ["a@b", 0.5, None]} for number in range(9)]
    with mock.patch.object(codec.Writer, "write") as write:
        assert codec.load(stored(value)[0]) == value
    assert not write.called
