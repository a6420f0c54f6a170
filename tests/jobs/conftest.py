"""A job's body is written once, as a coroutine, and runs as a plain job and as an async one."""

import asyncio
import inspect
from contextlib import suppress

import pytest

import lameduck
from lameduck.testing import Drill
from tests.faults.conftest import assert_intact
from tests.runs.conftest import Awaited


class Agent:
    def __init__(self, guard, driver, clock):
        self.guard, self.driver, self.clock = guard, driver, clock
        self.alerts = []
        guard.on_alert(self.alerts.append)

    def job(self, body=None, **options):
        if body is None:
            return lambda body: self.job(body, **options)
        if self.driver == "async":
            job = self.guard.job(**options)(body)
            return lambda *args, **kwargs: asyncio.run(job(*args, **kwargs))

        def plain(run, *args, **kwargs):
            try:
                body(Awaited(run), *args, **kwargs).send(None)
            except StopIteration as end:
                return end.value

        plain.__name__, plain.__signature__ = body.__name__, inspect.signature(body)
        return self.guard.job(**options)(plain)

    def resume(self, *runs):
        if self.driver == "async":
            return asyncio.run(self.guard.resume_async(*runs))
        return self.guard.resume(*runs)

    def states(self, after=0):
        self.clock.advance(after)
        return {one.run: one.state for one in self.resume()}


def parked(job, *args):
    with pytest.raises(lameduck.Parked) as stop:
        job(*args)
    return stop.value


def started(job, *args):
    with suppress(lameduck.Parked):
        job(*args)


both_drivers = pytest.mark.parametrize("driver", ["sync", "async"])


@pytest.fixture
def driver():
    return "sync"


@pytest.fixture
def drill():
    with Drill() as drill:
        yield drill
        assert drill.operator.verify().problems == []


@pytest.fixture
def agent(drill, driver):
    return Agent(drill.guard, driver, drill.clock)


@pytest.fixture
def stored(store_url, clock):
    """A plain agent on SQLite and an async one on Postgres, with no drill before their tools."""
    driver = "async" if store_url.startswith("postgres") else "sync"
    with lameduck.Guard(store_url, clock=clock) as guard:
        agent = Agent(guard, driver, clock)
        with lameduck.Operator(store_url, clock=clock) as agent.operator:
            yield agent
    assert_intact(store_url)
