"""A step's work does not grow with its run. Work is counted, in Python's calls and SQLite's."""

import random
import sys
from collections import Counter
from contextlib import nullcontext, suppress

import pytest

import lameduck
from benchmarks.wide_parts import growth
from benchmarks.wide_parts.bench import Bench
from lameduck.capabilities import imposing, learning
from lameduck.core.estimate import estimate
from lameduck.runs import handoffs, monitor
from lameduck.runs.plan import Plan, Portion
from lameduck.store import steps
from lameduck.store.database import Mode
from lameduck.store.step_index import StepIndex


@pytest.fixture(autouse=True)
def _no_monitor(monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "add", lambda *_: None)


async def work(bench, operation):
    """The least of a few tries, as (Python calls, SQLite instructions)."""
    store, tries = bench.guard._access.store, []
    connection = store.transact(Mode.READ, lambda tx: tx.database._cursor.connection)

    def called(frame, event, _):
        tries[-1][0] += event == "call" and frame.f_code is not stepped.__code__

    def stepped():
        tries[-1][1] += 1

    for _ in range(5):
        tries.append([0, 0])
        connection.set_progress_handler(stepped, 1)
        sys.setprofile(called)
        try:
            await operation()
        finally:
            sys.setprofile(None)
            connection.set_progress_handler(None, 1)
    return [min(counts) for counts in zip(*tries, strict=True)]


async def test_nothing_costs_more_late_in_a_run():
    """Both runs are longer than what a handoff lists and what an estimate is learned from."""
    async with Bench() as short, Bench() as long:
        runs = {short: await growth.long_run(short, 300), long: await growth.long_run(long, 900)}
        for name, case in growth.IN_A_RUN.items():
            early, late = [await work(bench, await case(bench, run)) for bench, run in runs.items()]
            assert late == pytest.approx(early, rel=0.1), name


@pytest.mark.parametrize("kind", growth.STANDINGS)
async def test_a_step_does_not_judge_every_need_again(kind):
    async with Bench() as few, Bench() as many:
        runs = {
            bench: await growth.wide_run(bench, size, growth.STANDINGS[kind])
            for bench, size in ((few, 20), (many, 120))
        }
        for name, case in growth.WITH_MANY_NEEDS.items():
            small, large = [await work(b, await case(b, run)) for b, run in runs.items()]
            assert large[0] <= small[0] + 20, name
            assert large[1] <= small[1] + 20, name


@pytest.mark.parametrize("needs", [1, 12])
async def test_a_step_reads_neither_other_runs_nor_other_quotas(needs):
    async with Bench() as alone, Bench() as crowded:
        growth.quotas(crowded, [f"unused.{number}" for number in range(50)])
        runs = {
            bench: await growth.among_others(bench, size, growth.quotas, needs)
            for bench, size in ((alone, 2), (crowded, 60))
        }
        small, large = [await work(b, await growth.write(b, run)) for b, run in runs.items()]
        assert large == pytest.approx(small, abs=20)


@pytest.mark.parametrize("rolled_back", [False, True])
def test_a_run_with_many_needs_sees_a_count_fall_elsewhere(store_url, clock, rolled_back):
    needs, tool = {f"c{number}": 20 for number in range(12)}, lameduck.tool("c0")(lambda: 1)
    with (
        lameduck.Guard(store_url, clock=clock) as guard,
        lameduck.Guard(store_url, clock=clock) as other,
    ):

        def seen(tx, name, remaining):
            standing = lameduck.Standing(remaining=remaining, source="answer")
            learning.record(tx, "default", name, standing, guard._access.clock.now())

        def fails(tx, session):
            seen(tx, "c8", 21)
            gate = session.plan.gate(tx, session.access.clock.now())
            verdict, judged = session.plan.ask(gate, Portion("c0"))
            assert "c8" in {need.capability for need in judged} and not verdict.stops
            raise KeyError

        for name in needs:
            other._access.store.transact(Mode.WRITE, seen, name, 21)
        stopped = pytest.raises(lameduck.Parked, match="c7 has quota for 19")
        with stopped, guard.run("a", needs) as run:
            for key in "abc":
                run.step(key, tool)
            if rolled_back:
                with pytest.raises(KeyError):
                    guard._access.store.transact(Mode.WRITE, fails, run._session)
            view = guard._access.last_view
            other._access.store.transact(Mode.WRITE, seen, "c7", 19)
            run.step("d", tool)
        assert guard._access.last_view is view  # No revision gave it away.


async def test_leaving_a_run_does_not_read_its_steps():
    async def leaving(size):
        async with Bench() as bench:
            await growth.long_run(bench, size)

            async def look():
                assert not bench.guard._access.store.transact(
                    Mode.READ, steps.any_unknown, "run:long"
                )

            return await work(bench, look)

    assert await leaving(3) == await leaving(50)


@pytest.mark.parametrize(("seed", "per_step"), [(1, "1ms"), (2, "1ms"), (3, None)])
async def test_shortcuts_agree_with_reading_everything(
    store_url, clock, seed, per_step, monkeypatch
):
    pick, names = random.Random(seed), [f"c{number}" for number in range(14)]
    ask, describe, compared = Plan.ask, handoffs._describe, []

    def checked_ask(plan, gate, portion):
        verdict, needs = ask(plan, gate, portion)
        whole = plan.judge(gate, portion, plan.totals if portion.whole else ())[0]
        assert (verdict.action, verdict.reasons) == (whole.action, whole.reasons)
        calls = Counter(plan.work(portion)) + plan.in_flight
        paces = {name: plan.access.history(gate.tx, name).pace for name in calls}
        if not portion.undoing:
            assert plan.duration(gate.tx, portion, gate.now) == estimate(calls, plan.policy, paces)
        compared.append((len(needs) < 9 and portion.whole, verdict.stops))
        return verdict, needs

    def checked_describe(tx, run, caller, verdict, now, ledger):
        handoff = describe(tx, run, caller, verdict, now, ledger)
        assert handoff == describe(tx, run, caller, verdict, now, StepIndex(f"run:{run}"))
        assert handoff.counts == steps.tally(tx, f"run:{run}")[0]
        return handoff

    monkeypatch.setattr(Plan, "ask", checked_ask)
    monkeypatch.setattr(handoffs, "_describe", checked_describe)

    def act(error):
        clock.advance(0.05)
        if error:
            raise {"refused": lameduck.NothingHappened, "lost": TimeoutError}[error]()

    tools = {name: lameduck.tool(name, undo=lambda result: None)(act) for name in names}
    with lameduck.Guard(store_url, clock=clock) as guard:
        store, left = guard._access.store, dict.fromkeys(names, 60)

        def seen(name):
            standing = lameduck.Standing(remaining=left[name], source="answer")
            store.transact(Mode.WRITE, learning.record, "default", name, standing, now())

        def now():
            return guard._access.clock.now()

        for name in names:
            seen(name)
            end = clock.after((66 if per_step else 1466) + 4 * pick.random())
            store.transact(Mode.WRITE, imposing.retire, name, None, end, None, now())
        needs = dict.fromkeys(names, 20)
        with (
            suppress(lameduck.Parked),
            guard.run("a", needs, per_step=per_step) as run,
            guard.run("b") as other,
        ):
            for number in range(160):
                name, event = pick.choice(names), pick.random()
                with suppress(lameduck.Refused, lameduck.NothingHappened, TimeoutError, KeyError):
                    if event < 0.06:
                        left[name] = pick.choice([60, 60, 35])
                        seen(name)
                    elif event < 0.1:
                        other.need({name: pick.choice([10, 45])}, replace=True)
                    elif event < 0.15:
                        run.need({name: pick.choice([1, 5])})
                    elif event < 0.25:
                        with run.together({name: 1}):
                            run.step(f"g{number % 9}", tools[names[number % 9]], None)
                            raise KeyError
                    else:
                        error = pick.choice([None] * 6 + ["refused", "lost"])
                        run.step(str(number), tools[name], error)
    assert (True, False) in compared
    assert (False, True) in compared or not per_step  # Learned steps soon make it all fit.


@pytest.mark.parametrize("seed", range(3))
def test_a_step_that_is_not_judged_would_have_had_no_finding(tmp_path, clock, seed, monkeypatch):
    pick, ask, skipped = random.Random(seed), Plan.ask, Counter()

    def checked_ask(plan, gate, portion):
        verdict, needs = ask(plan, gate, portion)
        skipped[not needs] += 1
        if not needs and portion.calling:
            assert verdict == plan.judge(gate, portion, ())[0]
            assert not plan.judge(gate, portion, plan.totals if portion.whole else ())[0].reasons
        return verdict, needs

    def probe():
        if pick.random() < 0.05:
            raise ConnectionError
        return True

    monkeypatch.setattr(Plan, "ask", checked_ask)
    tools = [lameduck.tool(name, undo=lambda result: None)(lambda: 1) for name in "abc"]
    store = tmp_path / "store.db"
    with lameduck.Guard(store, clock=clock) as guard, lameduck.Operator(store, clock=clock) as ops:
        guard.watch("a", probe)
        for number in range(12):
            needs, strict = pick.choice([None, {"a": 9, "b": 9}]), pick.random() < 0.2
            with (
                suppress(lameduck.Refused),
                guard.run(str(number), needs, require_monitoring=strict) as run,
            ):
                for key in "123456789":
                    clock.advance(pick.choice([0, 0, 0, 0, 2, 86400]))
                    if pick.random() < 0.04:
                        ops.revoke(pick.choice("abc"))
                    with run.together() if pick.random() < 0.1 else nullcontext():
                        run.step(key, pick.choice(tools))
            for name in "abc":
                with suppress(lameduck.Refused):
                    ops.restore(name)
    assert skipped[True] > 5 and skipped[False] > 5
