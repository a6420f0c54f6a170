import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lameduck.core.drafts import payload

TEXT = st.text('[]{}"\\a')
VALUES = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


def depth(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, items), default=0)
    return 0


@given(VALUES, TEXT)
def test_only_nesting_counts_as_depth(value, text):
    while depth(value) < payload.MAX_DEPTH:
        value = {text: value} if depth(value) % 2 else [text, value]
    assert msgspec.json.decode(payload.encode(value).body) == json.loads(json.dumps(value))
    with pytest.raises(payload.Invalid, match="nested over 64"):
        payload.encode([value])
