"""A call among few tools and among many."""

import time
from functools import partial
from statistics import median

from benchmarks.wide_parts import routes
from benchmarks.wide_parts.bench import Bench, compared, heading, in_turns

SIZES = (10, 1000)
PAUSE = 1.1


async def among_tools(bench, size):
    run = await bench.open()
    for number in range(size - 1):
        await run.step(bench.key(), bench.tool(f"other.{number}"))
    tool = bench.tool()
    return lambda value: run.step(bench.key(), tool, value)


async def hooked(bench, size):
    for number in range(size):
        bench.guard.limit(f"other.{number}", 10, per="1h")
    return await routes.hook(bench)


async def listing(bench, size):
    window = routes.Window(bench, size)

    async def ask(_):
        window.ask("tools/list")

    return ask


ROUTES = {
    "write": ("sync", among_tools),
    "async write": ("async", among_tools),
    "guarded httpx POST, with a limit on each": ("sync", hooked),
    "draft, with a contract for each": ("sync", routes.draft),
    "proxied list of tools": ("sync", listing),
    "proxied read": ("sync", partial(routes.proxy, tool="read")),
    "proxied write": ("sync", routes.proxy),
}


async def after_a_pause(call):
    time.sleep(PAUSE / 2)
    start = time.perf_counter()
    await call("x")
    return time.perf_counter() - start


async def measure(scale):
    heading("Median ms, among", *(f"{size:,} tools" for size in SIZES), "Ratio")
    for name, (api, route) in ROUTES.items():
        async with Bench(api) as few, Bench(api) as many:
            calls = [await route(few, SIZES[0]), await route(many, SIZES[1])]
            compared(name, *await in_turns(*(partial(call, "x") for call in calls)))
            if route is routes.proxy:
                rounds = [[await after_a_pause(call) for call in calls] for _ in range(7)]
                compared(f"{name}, with a fresh listing", *map(median, zip(*rounds, strict=True)))
