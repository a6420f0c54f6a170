"""How soon a program starts, and whether the long commands stream and show their progress."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil

from benchmarks import drafts
from benchmarks.wide_parts.bench import Bench, heading, in_turns, ms, row
from benchmarks.wide_parts.routes import LAMEDUCK
from lameduck import journal
from lameduck.store import steps
from lameduck.store.database import Mode

PYTHON = [sys.executable, "-c"]
STARTS = {
    "Python alone": [*PYTHON, ""],
    "import lameduck": [*PYTHON, "import lameduck"],
    "the first Guard()": [*PYTHON, "import lameduck; lameduck.Guard()"],
    "lameduck --help": [*LAMEDUCK, "--help"],
    "lameduck status": [*LAMEDUCK, "status"],
}
LONG = {
    "drafts export": ["drafts", "export", "enquiry@1"],
    "verify": ["verify"],
    "prune": ["prune", "--older-than", "0s"],
}
STEPS = 500


async def starts():
    async def start(command):
        subprocess.run(command, check=True, capture_output=True)

    taken = await in_turns(*(partial(start, command) for command in STARTS.values()))
    heading("To start and end", "Median ms", "More than Python alone")
    for name, seconds in zip(STARTS, taken, strict=True):
        row(name, ms(seconds), ms(seconds - taken[0]))


def repeat(tx, chain, times):
    """The run's first step again and again, with true receipts but in one commit."""
    step = steps.get(tx, chain, "first")
    for number in range(times):
        step.key, step.state = str(number), "started"
        journal.intend(tx, step, used=False)
        step.state = "done"
        journal.conclude(tx, step, step.ended)


async def fill(bench, receipts):
    for _ in range(max(receipts // (2 * STEPS), 1)):
        async with bench.run() as run:
            await run.step("first", bench.tool())
            bench.guard._access.store.transact(Mode.WRITE, repeat, f"run:{run.id}", STEPS - 2)


def on_a_terminal(command):
    """Its seconds, its most resident memory, and how often it showed its progress."""
    import pty

    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    start, peak, shown = time.perf_counter(), 0, b""
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        while process.poll() is None:
            with suppress(psutil.Error, BlockingIOError):
                peak = max(peak, process.memory_info().rss)
                shown += os.read(ours, 2**16)
            time.sleep(0.01)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0, shown
    updates = sum(bool(line.strip()) for line in shown.split(b"\r\n")[0].split(b"\r")[1:-1])
    return time.perf_counter() - start, peak, updates


async def measure(scale):
    await starts()
    sizes = [max(int(size * scale), 2000) for size in (30_000, 300_000)]
    print("\nThe rows are drafts for the export, half of them open; else they are receipts.")
    names = (f"{size:,} rows: s, MiB" for size in sizes)
    heading("On a terminal", *names, "Time a row", "Memory", "Progress lines")
    async with Bench() as a, Bench() as b:
        for bench, size in zip((a, b), sizes, strict=True):
            await fill(bench, size)
            provider = drafts.Provider(bench.folder / "drafts.db", size)
            provider.life.close()
            provider.operator.close()
        for name, words in LONG.items():
            file = "drafts.db" if "drafts" in words else "store.db"
            small, large = (
                on_a_terminal([*LAMEDUCK, *words, "--store", it.folder / file]) for it in (a, b)
            )
            cells = (f"{seconds:.1f}, {peak / 2**20:.0f}" for seconds, peak, _ in (small, large))
            pace = large[0] / sizes[1] / (small[0] / sizes[0])
            row(name, *cells, f"{pace:.2f}x", f"{large[1] / small[1]:.2f}x", str(large[2]))
