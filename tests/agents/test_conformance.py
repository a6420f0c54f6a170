"""Pydantic AI's suite for durable engines. Every cell is `supported`, as under DBOS."""

from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import lameduck
from lameduck.core.receipts import run_chain
from lameduck.pydantic_ai import LameduckDurability
from lameduck.store import steps
from lameduck.store.database import Mode


class Engine:
    name = "Lameduck"
    durability = LameduckDurability

    def __init__(self, guard):
        self.guard, self.store = guard, guard._access.store
        self.ids, self.started = count(), {}

    async def run(self, agent, prompt):
        run = f"run-{next(self.ids)}"
        self.started[run] = agent, prompt
        return await self._enter(run)

    async def recover(self, run, *, after=None):
        for key in [] if after is None else run.units[after:]:
            self.store.transact(Mode.WRITE, steps.delete, run_chain(run.id), key)
        return await self._enter(run.id)

    async def _enter(self, run):
        agent, prompt = self.started[run]
        try:
            async with self.guard.run(run):
                output = (await agent.run(prompt)).output
        except Exception as error:
            output = error
        done = self.store.transact(Mode.READ, steps.in_state, run_chain(run), "done")
        return EngineRun(run, output, units=[step.key for step in done])


@pytest.fixture
def anyio_backend():
    return "asyncio"


class TestLameduck(DurableEngineSuite):
    @pytest.fixture
    def engine(self, tmp_path):
        with lameduck.Guard(tmp_path / "store.db") as guard:
            yield Engine(guard)
