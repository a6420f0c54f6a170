import os

import pytest
from hypothesis import settings

import lameduck
from lameduck import Operator
from tests.faults.service import Service

LONGER = int(os.environ.get("LAMEDUCK_FUZZ", "1"))
"""Set it to 50 to try fifty times as many cases, and new ones each time."""


def trying(cases, **more):
    return settings(max_examples=cases * LONGER, derandomize=LONGER == 1, **more)


def assert_intact(store):
    with Operator(store) as operator:
        assert operator.verify().problems == []


@pytest.fixture
def service(tmp_path):
    return Service(tmp_path / "effects.log")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def guard(path, clock):
    with lameduck.Guard(path, clock=clock) as guard:
        yield guard
    assert_intact(path)
