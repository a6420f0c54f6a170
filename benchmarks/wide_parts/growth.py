"""Cases whose cost must not grow. Each sets a run up at a size, and returns what to measure."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import lameduck

PLENTY = 10**7


def fail(error):
    def function(*_):
        raise error()

    return function


async def long_run(bench, size, **choices):
    run, tool = await bench.open("long", {"crm": PLENTY}, **choices), bench.tool()
    for number in range(size):
        await run.step(str(number), tool)
    return run


def stepping(bench, run, tool):
    return lambda: run.step(bench.key(), tool)


async def write(bench, run):
    return stepping(bench, run, bench.tool())


async def read(bench, run):
    return stepping(bench, run, bench.tool(effect="read"))


async def replay(bench, run):
    tool = bench.tool()
    return lambda: run.step("1", tool)


def failing(error):
    async def case(bench, run):
        tool = bench.tool(function=fail(error))

        async def operation():
            with suppress(error):
                await run.step(bench.key(), tool)

        return operation

    return case


async def parks(bench, run):
    """A batch that catches `Parked` for the items that it cannot do, and goes on."""
    good, lost = bench.tool(), bench.tool("lost")
    bench.guard.watch("lost", lambda: False, max_age="1h")

    async def operation():
        await run.step(bench.key(), good)
        with suppress(lameduck.Parked):
            await run.step(bench.key(), lost)

    return operation


async def meets_unknown(bench, run):
    tool = bench.tool(function=fail(TimeoutError))

    async def operation():
        key = bench.key()
        for _ in range(2):
            with suppress(TimeoutError, lameduck.Parked):
                await run.step(key, tool)

    return operation


def grouped(error=None, needs=None):
    async def case(bench, run, capability="crm"):
        tool = bench.tool(capability, undo=lambda result: None)

        async def operation():
            with suppress(KeyError):
                async with run.together(needs and {capability: needs}):
                    await run.step(bench.key(), tool)
                    await run.step(bench.key(), tool)
                    if error:
                        raise error

        return operation

    return case


async def plans(bench, run):
    step = await write(bench, run)

    async def operation():
        await run.need({"crm": 1})
        await step()

    return operation


IN_A_RUN = {
    "write": write,
    "read": read,
    "replayed step": replay,
    "`run.need`, then a write": plans,
    "group of two writes": grouped(needs=2),
    "group of two writes, undone": grouped(KeyError, needs=2),
    "write that is refused": failing(lameduck.NothingHappened),
    "write, then one that parks": parks,
    "write that is left unknown": failing(TimeoutError),
    "unknown write, then parking at it": meets_unknown,
}


def nothing(bench, names):
    pass


def deadlines(bench, names):
    end = datetime.now(UTC) + timedelta(days=36_500)
    with lameduck.Operator(bench.store) as operator:
        for name in names:
            operator.retire(name, deadline=end, new=True)


def quotas(bench, names):
    for name in names:
        bench.guard.limit(name, 10 * PLENTY, per="1h")


def probes(bench, names):
    for name in names:
        bench.guard.watch(name, lambda: True)


STANDINGS = {"plain": nothing, "deadlines": deadlines, "quotas": quotas, "probes": probes}
WITH_MANY_NEEDS = {
    "write": write,
    "`run.need`, then a write": plans,
    "group of two writes": grouped(needs=2),
}


async def wide_run(bench, size, standings):
    """A run that needs ``size`` capabilities, has used each, and has steps left on each."""
    needs = {"crm": PLENTY} | {f"other.{number}": 2 for number in range(size - 1)}
    standings(bench, needs)
    run = await bench.open(needs=needs)
    for name in needs:
        await run.step(name, bench.tool(name))
    return run


async def among_others(bench, size, standings, needs=1):
    """One of ``size`` open runs, which all need the same capabilities."""
    names = ["crm", *(f"other.{number}" for number in range(needs - 1))]
    standings(bench, names)
    for _ in range(size - 1):
        await bench.open(needs=dict.fromkeys(names, 10))
    return await bench.open(needs=dict.fromkeys(names, PLENTY))
