"""Long runs, runs with many needs, and many open runs."""

import time
from functools import partial

from benchmarks.wide_parts import growth
from benchmarks.wide_parts.bench import Bench, compared, heading, in_turns

APIS = ("sync", "async")
MANY = 1000


async def table(label, api, set_up, sizes, cases):
    async with Bench(api) as small, Bench(api) as large:
        runs = {small: await set_up(small, sizes[0]), large: await set_up(large, sizes[1])}
        for name, case in cases.items():
            operations = [await case(bench, run) for bench, run in runs.items()]
            compared(f"{api}{label}: {name}", *await in_turns(*operations))


async def resuming(bench, size):
    """Seconds a step, with entering and leaving."""
    start, tool = time.perf_counter(), bench.tool()
    async with bench.run("long") as run:
        for number in range(size):
            await run.step(str(number), tool)
    return (time.perf_counter() - start) / size


async def long_runs(scale):
    sizes = (3, int(100_000 * scale))
    heading("Median ms, after", *(f"{size:,} steps" for size in sizes), "Ratio")
    for api in APIS:
        resumed = []

        async def set_up(bench, size, resumed=resumed):
            await resuming(bench, size)
            resumed.append(await resuming(bench, size))
            return await growth.long_run(bench, 0)

        await table("", api, set_up, sizes, growth.IN_A_RUN)
        compared(f"{api}: resuming, a step", *resumed)


async def capabilities(scale):
    heading("Median ms, in a run that needs", "1 capability", f"{MANY:,}", "Ratio")
    for api in APIS:
        for name, standings in growth.STANDINGS.items():

            def set_up(bench, size, standings=standings):
                return growth.wide_run(bench, size, standings)

            await table(f", {name}", api, set_up, (1, MANY), growth.WITH_MANY_NEEDS)
    heading("Median ms, with", "1 open run", f"{MANY:,}", "Ratio")
    for api in APIS:
        for name, standings, needs in (
            ("plain", growth.nothing, 1),
            ("one quota", growth.quotas, 1),
            ("12 quotas", growth.quotas, 12),
        ):
            set_up = partial(growth.among_others, standings=standings, needs=needs)
            await table(f", {name}", api, set_up, (1, MANY), {"write": growth.write})
