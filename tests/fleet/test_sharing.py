"""Processes share a caller's quota, and what they learn."""

import asyncio
from contextlib import ExitStack

import pytest

import lameduck
from tests.fleet.processes import start


@pytest.fixture
def forties(store_url):
    with ExitStack() as stack:

        def enter(count):
            started = [stack.enter_context(start("forty", store_url, n)) for n in range(count)]
            for process in started:
                stack.callback(process.kill)
            assert {process.stdout.readline() for process in started} == {"ready\n"}
            return dict(zip(started, go_on(started), strict=True))

        yield enter


def go_on(processes):
    for process in processes:
        print(file=process.stdin, flush=True)
    return [process.stdout.readline().strip() for process in processes]


def test_four_runs_of_40_against_100_start_two_and_park_two(forties):
    said = forties(4)
    assert sorted(said.values()) == ["QUOTA_EXHAUSTED"] * 2 + ["entered"] * 2
    assert go_on([process for process in said if said[process] == "entered"]) == ["finished"] * 2


def test_a_dead_runs_reservation_comes_back(forties, store_url, new_guard):
    victim, survivor = forties(2)
    guard = new_guard(store_url, limit=100)
    with pytest.raises(lameduck.Parked, match="other work needs 80"), guard.run("x", {"crm": 40}):
        pass
    assert guard.ready() == []
    victim.kill()
    assert guard.wait_ready("x", timeout=20)
    assert sorted(guard.ready()) == ["0", "x"]
    with guard.run("x", {"crm": 40}):
        assert guard.ready() == []
        assert go_on([survivor]) == ["finished"]


def test_what_one_learns_the_others_know_before_their_next_write(store_url, new_guard):
    calls = []

    @lameduck.tool("crm")
    def write(name):
        calls.append(name)
        if name == "denied":
            raise lameduck.Lost("DENIED")

    with pytest.raises(lameduck.Parked, match="DENIED"), new_guard(store_url).run("ours") as ours:
        for name in "abc":
            ours.step(name, write, name)
        with pytest.raises(lameduck.Parked), new_guard(store_url).run("theirs") as theirs:
            theirs.step("k", write, "denied")
        ours.step("d", write, "d")
    assert calls == ["a", "b", "c", "denied"]


def test_many_tasks_with_no_plan_spend_exactly_two_shared_quotas(store_url, new_guard):
    calls = []

    async def act(name):
        calls.append(name)

    tools = {name: lameduck.tool(name)(act) for name in ("crm", "mail")}

    async def spend(guard, run, name):
        with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
            async with guard.run(run) as entered:
                for number in range(200):
                    await entered.step(f"k{number}", tools[name], name)

    async def main():
        guards = [new_guard(store_url, limit=100) for _ in range(4)]
        for guard in guards:
            guard.limit("mail", 70, per="1h")
        names = list(tools)
        await asyncio.gather(
            *(spend(guards[n % 4], f"run{n}", names[n % 3 % 2]) for n in range(24))
        )

    asyncio.run(main())
    assert (calls.count("crm"), calls.count("mail")) == (100, 70)
