"""A run is listed as ready just when entering it again would get further."""

import asyncio
from datetime import timedelta

import pytest

import lameduck
from lameduck.capabilities import imposing
from lameduck.runs import readiness
from lameduck.store.database import Mode

write = lameduck.tool("crm")(lambda: None)


@pytest.fixture
def guard(new_guard, store_url, clock):
    return new_guard(store_url, clock=clock, limit=10)


def work(guard, name, calls, needs=None, tool=write, **options):
    with guard.run(name, needs, **options) as run:
        for number in range(calls):
            run.step(f"k{number}", tool)


def park(*args, **options):
    with pytest.raises(lameduck.Parked):
        work(*args, **options)


def operate(guard, body, *args):
    guard._access.store.transact(Mode.SYNCED, body, *args, guard._access.clock.now())


def test_waiting_ends_when_the_quota_is_back(guard, clock):
    work(guard, "first", 8)
    park(guard, "second", 5, {"crm": 5})
    back = clock.after("1h")
    assert (guard.ready(), guard.wait_ready("second", timeout="3s")) == ([], False)
    clock.advance("58m20s")
    assert asyncio.run(guard.wait_ready_async("second"))
    assert back - timedelta(seconds=91) <= clock() <= back
    assert asyncio.run(guard.ready_async()) == ["second"]
    work(guard, "second", 5, {"crm": 5})
    assert (guard.ready(), guard.wait_ready("second", 0)) == ([], True)


def test_a_run_with_no_plan_waits_for_what_it_was_refused(guard):
    operate(guard, imposing.revoke, "crm", None, None)
    park(guard, "run", 1)
    assert guard.ready() == []
    operate(guard, imposing.restore, "crm", None)
    assert guard.ready() == ["run"]


def test_a_group_waits_until_it_fits_with_its_undo(guard, clock):
    undoable = lameduck.tool("crm", undo=lambda _: None)(lambda: None)
    work(guard, "first", 5)
    with pytest.raises(lameduck.Parked), guard.run("run") as run, run.together({"crm": 3}):
        run.step("k", undoable)
    assert guard.ready() == []
    clock.advance("1h")
    assert guard.ready() == ["run"]


def test_each_run_is_judged_by_its_own_policy(guard, clock):
    operate(guard, imposing.revoke, "crm", None, None)
    park(guard, "quick", 2, {"crm": 2}, per_step="1s")
    park(guard, "slow", 2, {"crm": 2}, per_step={"crm": "1h"})
    park(guard, "piecemeal", 99, {"crm": 99}, partial=True)
    operate(guard, imposing.restore, "crm", None)
    operate(guard, imposing.retire, "crm", None, clock.after("30m"), None)
    assert sorted(guard.ready()) == ["piecemeal", "quick"]


def test_an_unknown_write_holds_its_run_until_it_is_settled(guard):
    with pytest.raises(ZeroDivisionError):
        work(guard, "run", 1, tool=lameduck.tool("crm")(lambda: 1 / 0))
    assert guard.ready() == []
    guard.resolve("run", "k0", happened=False)
    assert guard.ready() == ["run"]


def test_a_probe_is_asked_again(guard, clock):
    granted = [False]
    guard.watch("crm", lambda: granted[0], every="5s")
    park(guard, "run", 1, {"crm": 1})
    assert not guard.wait_ready("run", "6s")
    granted[0] = True
    assert guard.wait_ready("run", "6s")


def test_an_operator_sees_every_callers_runs_under_their_limits(guard, new_guard, store_url, clock):
    other = new_guard(store_url, caller="other", clock=clock, limit=10)
    for one, name in ((guard, "ours"), (other, "theirs")):
        work(one, f"before {name}", 10)
        park(one, name, 1)
    store = guard._access.store
    asked = (Mode.READ, readiness.on_record, store, guard._access.clock)
    assert store.transact(*asked) == []
    clock.advance("1h")
    assert (store.transact(*asked), other.ready()) == (["ours", "theirs"], ["theirs"])


def test_waiting_for_a_run_that_does_not_exist_is_refused(guard):
    with pytest.raises(lameduck.Refused, match="NOT_FOUND"):
        guard.wait_ready("typo")
