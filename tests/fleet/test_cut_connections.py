"""Runs in threads and tasks of one process, whose connections are cut at random commits.

LAMEDUCK_CHAOS sets the number of cuts, for a longer run.
"""

import asyncio
import os
import random
import threading
from collections import Counter
from contextlib import closing
from itertools import count

import lameduck
from tests.store.things import eventually
from tests.store.wire import Wire

CUTS = int(os.environ.get("LAMEDUCK_CHAOS", "24"))
STEPS = 6


def test_every_step_is_made_once_and_recorded(server, new_guard):
    chance, made, names, enough = random.Random(CUTS), [], count(), threading.Event()

    async def act_async(*step):
        made.append(step)
        return step

    tools = [lameduck.tool("crm", effect=effect)(act_async) for effect in ("write", "read")]
    tool = lameduck.tool("crm")(lambda *step: made.append(step) or step)

    def in_thread():
        while not enough.is_set():
            with guard.run(name := f"run{next(names)}") as run:
                for key in map(str, range(STEPS)):
                    assert run.step(key, tool, name, key) == (name, key)

    async def in_task(at_once):
        while not enough.is_set():
            async with guard.run(name := f"run{next(names)}") as run:
                for first in range(0, STEPS, at_once):
                    keys = range(first, first + at_once)
                    steps = (run.step(str(n), tools[n % 3 == 2], name, str(n)) for n in keys)
                    await asyncio.gather(*steps)

    def cut():
        try:
            for number in range(CUTS):
                half = chance.choice([b"step_intent_receipt", b"step_outcome_receipt"])
                wire.cut = (half, chance.choice(["request", "answer"]))
                eventually(lambda: wire.cut is None)
                goal = len(made) + chance.randint(0, 30)
                eventually(lambda goal=goal: len(made) >= goal)
                if number % 12 == 5:
                    server.restart(crash=True)
        finally:
            enough.set()

    async def main():
        threads = (asyncio.to_thread(work) for work in (in_thread, in_thread, cut))
        await asyncio.gather(*threads, in_task(1), in_task(2))

    with closing(Wire(server)) as wire:
        guard = new_guard(wire.url)
        asyncio.run(main())
    runs = [f"run{number}" for number in range(next(names))]
    assert Counter(made) == Counter((name, str(n)) for name in runs for n in range(STEPS))
    with lameduck.Operator(wire.direct) as operator:
        assert not operator.verify().problems
        for name in runs:
            found = operator.run(name)
            assert (found.state, found.counts) == ("finished", {"done": STEPS})
