"""Jobs, batches, `wrap` and `report`, small and large, through each interface that they have."""

import argparse
import asyncio
import json
import logging
import subprocess
import time
from contextlib import suppress
from functools import partial

import lameduck
from benchmarks.wide_parts.bench import Bench, compared, heading, in_turns
from benchmarks.wide_parts.routes import LAMEDUCK
from lameduck.core.times import HOUR
from lameduck.store import relay
from lameduck.store.database import Mode

APP = """
import lameduck

guard = lameduck.Guard({store!r})
guard.job(name="waiting", needs={{"revoked": 1}})(lambda run: None)
"""


async def command(bench, *words):
    subprocess.run([*LAMEDUCK, *words], cwd=bench.folder, check=True, capture_output=True)


def job_of_one_write(bench):
    tool = bench.tool()

    def plain(run, items):
        return run.step("only", tool)

    async def awaited(run, items):
        return await run.step("only", tool)

    job = bench.guard.job(awaited if bench.api == "async" else plain)

    async def call(items):
        called = job(bench.key(), items)
        assert (await called if bench.api == "async" else called) == 1

    return call


async def calls_of_jobs(scale):
    many = int(10_000 * scale)
    heading("Median ms, with an argument of", "1 address", f"{many:,}", "Ratio")
    arguments = [[f"user{number}@example.com" for number in range(size)] for size in (1, many)]
    for api in ("sync", "async"):
        async with Bench(api) as bench:
            call = job_of_one_write(bench)
            times = await in_turns(*(partial(call, items) for items in arguments))
            compared(f"{api}: a job of one write", *times)


def park_jobs(bench, count):
    job = bench.guard.job(name="waiting", needs={"revoked": 1})(lambda run: None)
    with lameduck.Operator(bench.store) as operator:
        operator.revoke("revoked", new=True)
    for _ in range(count):
        with suppress(lameduck.Parked):
            job(bench.key())
    (bench.folder / "app.py").write_text(APP.format(store=bench.store), encoding="utf-8")


async def passes(scale):
    async def plain(bench):
        assert not bench.guard.resume()

    async def awaited(bench):
        assert not await bench.guard.resume_async()

    many = int(2000 * scale)
    heading("Median ms, among jobs that wait", "10", f"{many:,}", "Ratio")
    async with Bench() as small, Bench() as large:
        park_jobs(small, 10)
        park_jobs(large, many)
        for name, make in {
            "sync: a pass": plain,
            "async: a pass": awaited,
            "lameduck resume": lambda bench: command(bench, "resume", "app:guard"),
        }.items():
            compared(name, *await in_turns(partial(make, small), partial(make, large)))


async def seconds_an_item(bench, items, concurrency, times):
    tool, taken = bench.tool(), 0
    for _ in range(times):
        async with bench.run() as run:
            start = time.perf_counter()
            report = await run.map("item", tool, range(items), concurrency=concurrency)
            assert report.done == items
            taken += time.perf_counter() - start
    return taken / (times * items)


async def batches(scale):
    many = int(3000 * scale)
    heading("Mean ms a write, in a `run.map` of", "20 items", f"{many:,}", "Ratio")
    for api in ("sync", "async"):
        for concurrency in (1, 8):
            async with Bench(api) as bench:
                small = await seconds_an_item(bench, 20, concurrency, times=10)
                large = await seconds_an_item(bench, many, concurrency, times=1)
                compared(f"{api}, {concurrency} at a time", small, large)


def wrapping(bench, servers):
    file = bench.folder / f"{servers}.json"
    entries = {f"server{n}": {"command": "npx", "args": [f"package{n}"]} for n in range(servers)}

    async def wrap():
        file.write_text(json.dumps({"mcpServers": entries}, indent=2), encoding="utf-8")
        await command(bench, "wrap", "--yes", "--store", bench.store, file)

    return wrap


def count_calls(tx, servers, hours):
    for hour in range(hours):
        for server in range(servers):
            for what in ("calls", "refused"):
                relay.count(tx, f"server{server}", "ada", tx.now() - hour * HOUR, what)


async def editors(scale):
    async def report(operator):
        assert operator.report().servers

    many = int(200 * scale)
    heading("Median ms, with", "1 server", f"{many:,}", "Ratio")
    async with Bench() as small, Bench() as large:
        compared("lameduck wrap", *await in_turns(wrapping(small, 1), wrapping(large, many)))
        operators, commands = [], []
        for bench, servers in ((small, 1), (large, many)):
            bench.guard._access.store.transact(Mode.WRITE, count_calls, servers, 7 * 24)
            operators.append(partial(report, bench.enter_context(lameduck.Operator(bench.store))))
            commands.append(partial(command, bench, "report", "--store", bench.store))
        compared("Operator.report, of a week's calls", *await in_turns(*operators))
        compared("lameduck report", *await in_turns(*commands))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Of the large sizes.")
    scale = parser.parse_args().scale
    logging.getLogger("lameduck").setLevel(logging.ERROR)
    for part in (calls_of_jobs, passes, batches, editors):
        asyncio.run(part(scale))
