import os
from itertools import count

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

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


@pytest.fixture(params=["sqlite", "postgres"])
def run_machine(request, tmp_path):
    """Runs a state machine, which is given a function that names a new store."""
    numbers = count()

    def new_store():
        if request.param == "postgres":
            return request.getfixturevalue("postgres").new_store()
        return str(tmp_path / f"{next(numbers)}.db")

    def run(machine, *, steps, **cases):
        chosen = trying(cases[request.param], stateful_step_count=steps)
        run_state_machine_as_test(lambda: machine(new_store), settings=chosen)

    return run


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
