"""A signal's handler runs between any two lines, also inside one of the store's transactions."""

import signal
import threading
from contextlib import contextmanager, suppress

import pytest

import lameduck
from lameduck.store.postgres.transaction import PostgresTx
from lameduck.store.sqlite import SqliteTx
from tests.runs.conftest import World

INTENT, OUTCOME = 1, 2
MOMENTS = [(commit, landed) for commit in (INTENT, OUTCOME) for landed in (False, True)]


class TimeLimit(Exception):
    """As Celery's soft limit and RQ's timeout, which a handler raises."""


@pytest.fixture
def world(store_url, clock):
    made = World(store_url, clock, "sync")
    with made.guard:
        yield made


@contextmanager
def signalled(handler, at, landed):
    """This thread gets a signal at one of its commits, just before or after that lands."""
    left = [at]

    def count():
        if threading.current_thread() is threading.main_thread():
            left[0] -= 1
            if left == [0]:
                signal.raise_signal(signal.SIGTERM)

    def patched(original):
        def commit(tx):
            if not landed:
                count()
            original(tx)
            if landed:
                count()

        return commit

    before = signal.signal(signal.SIGTERM, lambda *_: handler())
    try:
        with pytest.MonkeyPatch.context() as patch:
            for kind in (SqliteTx, PostgresTx):
                patch.setattr(kind, "commit", patched(kind.commit))
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


def raising(kind):
    def handler():
        raise kind

    return handler


def assert_it_finishes_with_no_person(world):
    with world.guard.run("run") as run:
        assert run.step("pay", world.tool(), "pay") == "id-pay"
    assert world.effects == ["pay"]
    with lameduck.Operator(world.url) as operator:
        assert operator.verify().problems == []


@pytest.mark.parametrize("kind", [TimeLimit, KeyboardInterrupt])
@pytest.mark.parametrize(("at", "landed"), MOMENTS)
def test_a_write_whose_commit_was_cut_short_is_not_unknown(world, kind, at, landed):
    with pytest.raises(kind), world.guard.run("run") as run, signalled(raising(kind), at, landed):
        run.step("pay", world.tool(), "pay")
    assert world.effects == ["pay"] * (at == OUTCOME)
    assert_it_finishes_with_no_person(world)


def test_a_write_that_may_have_happened_before_stays_unknown(world):
    tool = world.tool(effect="idempotent")
    world.faults["pay"] = ValueError("no answer")
    with suppress(lameduck.Parked), world.guard.run("run") as run:
        with pytest.raises(ValueError, match="no answer"):
            run.step("pay", tool, "pay")
        with pytest.raises(TimeLimit), signalled(raising(TimeLimit), INTENT, landed=True):
            run.step("pay", tool, "pay")
    assert [step.key for step in world.guard.handoff("run").unknown] == ["pay"]


@pytest.mark.parametrize(("at", "landed"), MOMENTS)
def test_a_handler_may_close_the_guard_and_exit(world, at, landed):
    def shut_down():
        world.guard.close()
        raise SystemExit

    with pytest.raises(SystemExit), world.guard.run("run") as run, signalled(shut_down, at, landed):
        run.step("pay", world.tool(), "pay")
    assert_it_finishes_with_no_person(world)


@pytest.mark.parametrize(("at", "landed"), MOMENTS)
def test_a_handler_that_would_wait_for_its_own_thread_is_told_so(world, at, landed):
    with (
        pytest.raises(RuntimeError, match="signal handler"),
        world.guard.run("run") as run,
        signalled(lambda: run.save("stopped", True), at, landed),
    ):
        run.step("pay", world.tool(), "pay")
    assert_it_finishes_with_no_person(world)
