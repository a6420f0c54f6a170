"""One store and its guard, and timing several of them in turns."""

import itertools
import os
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import lameduck
from tests.runs.conftest import Awaited

ROUNDS, CALLS, TURN = 7, 40, 0.05
"""In each round, a turn ends after this many calls or seconds."""


class Bench(AsyncExitStack):
    """Cases are coroutines, so that one serves the sync API and the async one."""

    def __init__(self, api="sync", store=None):
        super().__init__()
        self.api = api
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.store = str(store or self.folder / "store.db")
        self.guard = self.enter_context(lameduck.Guard(self.store))
        prefix = os.urandom(4).hex()
        self.keys = (f"{prefix}-{number}" for number in itertools.count())

    def key(self):
        return next(self.keys)

    @asynccontextmanager
    async def run(self, name=None, needs=None, **choices):
        entry = self.guard.run(name or self.key(), needs, **choices)
        if self.api == "async":
            async with entry as run:
                yield run
        else:
            with entry as run:
                yield Awaited(run)

    async def open(self, name=None, needs=None, **choices):
        """A run that stays open until the bench is closed, and may well end parked."""
        stack = AsyncExitStack()
        run = await stack.enter_async_context(self.run(name, needs, **choices))

        async def leave():
            with suppress(lameduck.Parked):
                await stack.aclose()

        self.push_async_callback(leave)
        return run

    def tool(self, capability="crm", function=lambda *_: 1, **options):
        async def awaited(*arguments):
            return function(*arguments)

        def called(*arguments):
            return function(*arguments)

        return lameduck.tool(capability, **options)(awaited if self.api == "async" else called)


async def in_turns(*operations):
    """The median seconds of each."""
    samples = [[] for _ in operations]
    for operation in operations:
        await operation()
    for _ in range(ROUNDS):
        for operation, taken in zip(operations, samples, strict=True):
            end = time.perf_counter() + TURN
            for _ in range(CALLS):
                start = time.perf_counter()
                await operation()
                taken.append(time.perf_counter() - start)
                if start + taken[-1] > end:
                    break
    return [statistics.median(taken) for taken in samples]


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def ms(seconds):
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f}"


def compared(label, small, large):
    row(label, ms(small), ms(large), f"{large / small:,.2f}x")
