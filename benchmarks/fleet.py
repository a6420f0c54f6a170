"""What limits one Postgres: processes full of runs, with and without a quota that all share."""

import argparse
import asyncio
import multiprocessing
import time
from itertools import count

import psutil

import lameduck
from tests.cluster import Cluster

WRITES = 20


@lameduck.tool("crm.write")
async def write(number):
    return number


def work(url, name, runs, quota, seconds, barrier, made):
    guard, names = lameduck.Guard(url), count()
    guard.watch("crm.write", lambda: True)
    if quota:
        guard.limit("crm.write", 10**9, per="1h")

    async def one_run():
        async with guard.run(f"{name}-{next(names)}", {"crm.write": WRITES}) as run:
            for number in range(WRITES):
                await run.step(f"k{number}", write, number)

    async def until(end):
        while time.monotonic() < end:
            await one_run()
            with made.get_lock():
                made.value += WRITES

    async def main():
        await one_run()
        barrier.wait(), barrier.wait()
        await asyncio.gather(*(until(time.monotonic() + seconds) for _ in range(runs)))
        barrier.wait(), barrier.wait()

    asyncio.run(main())


def meters(cluster, workers):
    """Seconds, the CPU seconds of the server and of the workers, and bytes of WAL and of tables."""
    server = psutil.Process(int((cluster.folder / "data/postmaster.pid").read_text().split()[0]))
    now = time.monotonic()
    cpu = [
        sum(sum(process.cpu_times()[:2]) for process in group)
        for group in (server.children(), [psutil.Process(one.pid) for one in workers])
    ]
    (sizes,) = cluster.sql(
        "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint, pg_database_size('postgres')"
    )
    return now, *cpu, *sizes


def measure(cluster, processes, runs, quota, seconds):
    spawn, url = multiprocessing.get_context("spawn"), cluster.new_store()
    barrier, made = spawn.Barrier(processes + 1), spawn.Value("q")
    workers = [
        spawn.Process(target=work, args=(url, name, runs, quota, seconds, barrier, made))
        for name in range(processes)
    ]
    for worker in workers:
        worker.start()
    barrier.wait(60)
    before = meters(cluster, workers)
    barrier.wait(), barrier.wait(seconds + 60)
    after = meters(cluster, workers)
    ((connections,),) = cluster.sql(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'lameduck'"
    )
    barrier.wait()
    for worker in workers:
        worker.join()
    wall, server, python, wal, tables = (
        (b - a) / made.value for a, b in zip(before, after, strict=True)
    )
    return 1 / wall, server * 1e6, python * 1e6, wal, tables, connections


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    seconds = parser.parse_args().seconds
    print(f"Runs of {WRITES} writes. CPU and bytes are per step.\n")
    print(
        "| Processes | Runs in each | Shared quota | Steps a second | Postgres CPU, µs"
        " | Python CPU, µs | WAL, bytes | Tables, bytes | Connections | Slower by |"
    )
    print("|---" * 10 + "|")
    with Cluster(durable=True) as cluster:
        for processes, runs in ((1, 64), (2, 64), (8, 1), (8, 16)):
            pace = {}
            for quota in (False, True):
                figures = measure(cluster, processes, runs, quota, seconds)
                cells = " | ".join(f"{figure:,.0f}" for figure in figures)
                pace[quota] = figures[0]
                slower = f"{pace[False] / pace[True]:.1f}x" if quota else ""
                shared = "yes" if quota else "no"
                print(f"| {processes} | {runs} | {shared} | {cells} | {slower} |", flush=True)
