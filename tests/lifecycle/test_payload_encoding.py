"""The quick encoder is used only where it says what the standard one would."""

import gc
import json
from datetime import date
from decimal import Decimal

import pytest

from lameduck.core.drafts import payload

ODD = [(1, 2), {1: 2}, {None: 1}, Decimal("1.10"), date(2027, 1, 2), {3}, 2**70, 1e-5, "é\x7f\n"]


@pytest.mark.parametrize("value", ODD, ids=repr)
def test_it_reads_back_as_from_the_standard_encoder(value):
    expected = json.loads(json.dumps({"it": [value]}, default=payload._plain))
    encoded = payload.encode({"it": [value]})
    assert encoded.value == json.loads(encoded.body) == expected


def test_the_callers_own_objects_are_not_handed_back():
    given = {"it": [1]}
    assert payload.encode(given).value["it"] is not given["it"]


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_the_collector_is_left_as_it_was(switch):
    switch()
    try:
        payload.encode({"it": [[]] * 50_000})
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
