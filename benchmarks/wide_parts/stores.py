"""Each interface on an empty store, and on one with five million receipts."""

import subprocess
from functools import partial

from benchmarks.wide_parts import routes
from benchmarks.wide_parts.bench import Bench, compared, heading, in_turns
from lameduck.store.database import Mode

RUNS, STEPS = 100, 49
"""With its first and last, a run has 100 receipts."""
KEYS = {
    "runs": "id",
    "needs": "run",
    "receipts": "chain",
    "heads": "chain",
    "steps": "chain",
}


def copy(tx, number):
    """Five million real receipts would take minutes, so the first runs' rows are copied."""
    for table, key in KEYS.items():
        start = "run:" * (key == "chain")
        rest = ", ".join(column[1] for column in tx.all(f"PRAGMA table_info({table})")[1:])
        tx.do(
            f"INSERT INTO {table} SELECT '{start}{number:04x}' || substr({key}, {len(start) + 1}),"
            f" {rest} FROM {table} WHERE {key} >= '{start}seed' AND {key} < '{start}seee'"
        )


async def fill(bench, receipts):
    store, tool = bench.guard._access.store, bench.tool()
    for number in range(RUNS):
        async with bench.run(f"seed-{number}", {"crm": STEPS}) as run:
            for key in range(STEPS):
                await run.step(str(key), tool)
    each = store.transact(Mode.READ, lambda tx: tx.value("SELECT count(*) FROM receipts"))
    copies = -(-receipts // each) - 1
    for number in range(copies):
        store.transact(Mode.WRITE, copy, number * 0xFFFF // copies)
    return each * (copies + 1)


async def whole_run(bench):
    tool = bench.tool()

    async def call(value):
        async with bench.run(needs={"crm": 3}) as run:
            for key in "abc":
                await run.step(key, tool, value)

    return call


def command(*words):
    async def route(bench):
        async def call(_):
            line = [*routes.LAMEDUCK, *words, "--store", bench.store]
            subprocess.run(line, check=True, capture_output=True)

        return call

    return route


ROUTES = {
    "write": ("sync", routes.step),
    "read": ("sync", partial(routes.step, effect="read")),
    "async write": ("async", routes.step),
    "a whole run of three writes": ("sync", whole_run),
    "proxied write": ("sync", routes.proxy),
    "guarded httpx POST": ("sync", routes.hook),
    "draft": ("sync", routes.draft),
    "lameduck status": ("sync", command("status")),
    "lameduck runs": ("sync", command("runs")),
}


async def measure(scale):
    async with Bench() as full:
        held = await fill(full, int(5_000_000 * scale))
        heading("Median ms, in a store that is", "Empty", f"Of {held:,} receipts", "Ratio")
        for name, (api, route) in ROUTES.items():
            async with Bench(api) as small, Bench(api, full.store) as large:
                calls = [partial(await route(bench), "x") for bench in (small, large)]
                compared(name, *await in_turns(*calls))
