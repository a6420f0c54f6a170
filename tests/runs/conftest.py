"""Each test here is written once, as a coroutine, and runs against both drivers."""

import asyncio
import inspect
from contextlib import asynccontextmanager

import pytest

import lameduck
from lameduck.capabilities import imposing
from lameduck.core.receipts import read
from lameduck.store import receipts
from lameduck.store.database import Mode
from lameduck.store.store import Store


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        names = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None


class Awaited:
    """A sync run behind the async run's interface."""

    def __init__(self, run):
        self._run = run

    def __getattr__(self, name):
        member = getattr(self._run, name)

        async def method(*args, **kwargs):
            return member(*args, **kwargs)

        return method if callable(member) else member

    @asynccontextmanager
    async def together(self, needs=None):
        with self._run.together(needs):
            yield


class World:
    """A store, a clock, and a service that keeps its own record of what was done to it."""

    def __init__(self, url, clock, driver):
        self.url, self.clock, self.driver = url, clock, driver
        self.calls, self.effects, self.keys, self.faults = [], [], [], {}
        self.guards = []
        self.restart()

    def restart(self, **options):
        self.guard = lameduck.Guard(Store(self.url), clock=self.clock, **options)
        self.guards.append(self.guard)

    def tool(self, capability="crm", *, seconds=0, undo=None, **options):
        def act(name):
            self.calls.append(name)
            self.keys.append(lameduck.current_step().idempotency_key)
            self.clock.advance(seconds)
            fault = self.faults.get(name) or self.faults.get(capability)
            if isinstance(fault, lameduck.NothingHappened):
                raise fault
            self.effects.append(name)
            if fault:
                raise fault
            return f"id-{name}"

        def remove(result):
            if fault := self.faults.get(f"undo {result}"):
                raise fault
            self.calls.append(f"undo {result}")
            self.effects.remove(result.removeprefix("id-"))

        if undo:
            options["undo"] = remove if undo is True else lameduck.tool(undo)(remove)
        return lameduck.tool(capability, **options)(act)

    @asynccontextmanager
    async def run(self, name="run", needs=None, **options):
        entry = self.guard.run(name, needs, **options)
        if self.driver == "async":
            async with entry as run:
                yield run
        else:
            with entry as run:
                yield Awaited(run)

    async def batch(self, tool, count, name="run", *, planned=True, **options):
        async with self.run(name, {tool.capability: count} if planned else None, **options) as run:
            return [await run.step(f"k{n}", tool, f"{name}{n}") for n in range(count)]

    def operate(self, body, *args):
        now = self.guard._access.clock.now()
        return self.guard._access.store.transact(Mode.SYNCED, body, *args, now)

    def retire(self, capability, after, cutoff=None, successor=None):
        self.operate(imposing.retire, capability, cutoff, self.clock.after(after), successor)

    def revoke(self, capability):
        self.operate(imposing.revoke, capability, None, None)

    def restore(self, capability):
        self.operate(imposing.restore, capability, None)

    def receipts(self, chain="run:run"):
        page = self.guard._access.store.transact(Mode.READ, receipts.page, chain)
        return [read(stored.body) for stored in page]


@pytest.fixture(params=["sync", "async"])
def world(request, store_url, clock):
    made = World(store_url, clock, request.param)
    yield made
    for guard in made.guards:
        guard.close()
