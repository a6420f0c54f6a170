"""Long runs, runs with many needs, and many open runs."""

import time
from functools import partial

from benchmarks.wide_parts import growth
from benchmarks.wide_parts.bench import Bench, heading, in_turns, ms, row

APIS = ("sync", "async")
MANY = 1000


async def timed(set_up, sizes, cases):
    """For each case, its seconds when small and when large: with the sync API, then the async."""
    times = {name: [] for name in cases}
    for api in APIS:
        async with Bench(api) as small, Bench(api) as large:
            runs = {small: await set_up(small, sizes[0]), large: await set_up(large, sizes[1])}
            for name, case in cases.items():
                operations = [await case(bench, run) for bench, run in runs.items()]
                times[name] += await in_turns(*operations)
    return times


def start_table(what, small, large):
    heading(f"Median ms, {what}", small, large, f"Async: {small}", f"Async: {large}")


async def resuming(bench, size):
    """Seconds a step, with entering and leaving."""
    start, tool = time.perf_counter(), bench.tool()
    async with bench.run("long") as run:
        for number in range(size):
            await run.step(str(number), tool)
    return (time.perf_counter() - start) / size


async def long_runs(scale):
    sizes = (3, int(100_000 * scale))
    resumed = []

    async def set_up(bench, size):
        await resuming(bench, size)
        resumed.append(await resuming(bench, size))
        return await growth.long_run(bench, 0)

    start_table("after", *(f"{size:,} steps" for size in sizes))
    times = await timed(set_up, sizes, growth.IN_A_RUN)
    for name, seconds in (times | {"resuming, for each step": resumed}).items():
        row(name, *map(ms, seconds))


async def capabilities(scale):
    start_table("in a run that needs", "1 capability", f"{MANY:,}")
    for kind, standings in growth.STANDINGS.items():
        set_up = partial(growth.wide_run, standings=standings)
        for name, seconds in (await timed(set_up, (1, MANY), growth.WITH_MANY_NEEDS)).items():
            row(name if kind == "plain" else f"{name}, with {kind}", *map(ms, seconds))
    start_table("among", "1 open run", f"{MANY:,}")
    for name, standings, needs in (
        ("write", growth.nothing, 1),
        ("write, with one shared quota", growth.quotas, 1),
        ("write, with 12 shared quotas", growth.quotas, 12),
    ):
        set_up = partial(growth.among_others, standings=standings, needs=needs)
        row(name, *map(ms, (await timed(set_up, (1, MANY), {name: growth.write}))[name]))
