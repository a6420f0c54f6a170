"""A write is admitted when it is about to start, and has not ended while its thread runs."""

import asyncio
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lameduck
from lameduck import Parked, Refused


@pytest.fixture
def guard(store_url):
    with lameduck.Guard(store_url) as made:
        yield made


@pytest.fixture
def operator(guard, store_url):
    with lameduck.Operator(store_url) as made:
        yield made


def threads(number):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(number))


@pytest.mark.parametrize("queue", ["threads", "loop"])
async def test_queued_writes_obey_a_revocation(guard, operator, queue):
    began = []

    def send(n):
        began.append(n)
        operator.revoke("mail", new=True)
        time.sleep(0.06)

    async def blocking(n):
        send(n)

    threads(1)
    tool = lameduck.tool("mail")(send if queue == "threads" else blocking)
    with pytest.raises(Parked, match="DENIED") as parked:
        async with guard.run("run") as run:
            await asyncio.gather(*(run.step(f"k{n}", tool, n) for n in range(10)))
    assert (len(began), parked.value.handoff.unknown, operator.verify().problems) == (1, [], [])


async def test_a_write_behind_other_work_in_the_pool_obeys_a_revocation(guard, operator):
    began = []
    threads(1)
    with pytest.raises(Parked, match="DENIED"):
        async with guard.run("run") as run:
            busy = asyncio.to_thread(lambda: (time.sleep(0.1), operator.revoke("mail", new=True)))
            await asyncio.gather(busy, run.step("a", lameduck.tool("mail")(began.append), "a"))
    assert began == []


async def test_a_cancelled_write_keeps_its_run_until_its_thread_ends(guard, operator, store_url):
    began, entered, release = [], threading.Event(), threading.Event()

    @lameduck.tool("mail", verify=lambda n: False, lands_within=0)
    def send(n):
        began.append(n)
        entered.set()
        release.wait(10)
        return f"sent {n}"

    threads(1)
    with pytest.raises(Parked, match="still under way"):
        async with guard.run("run") as run:
            steps = [asyncio.create_task(run.step(f"k{n}", send, n)) for n in range(5)]
            await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), entered.wait)
            for step in steps:
                step.cancel()
            await asyncio.wait(steps)
    assert [(step.key, step.state) for step in operator.steps("run").items] == [("k0", "started")]
    with pytest.raises(Refused, match="RUN_BUSY"), guard.run("run", max_wait=0):
        pass
    with pytest.raises(Refused, match="RUN_BUSY"):
        guard.resolve("run", "k0", happened=False)

    release.set()
    assert await guard.wait_ready_async("run", "10s")
    async with guard.run("run") as run:
        assert await run.step("k0", send, 0) == "sent 0"
    assert (began, run.state, operator.verify().problems) == ([0], "finished", [])


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_a_retry_after_a_timeout_gets_the_first_threads_result(tmp_path, effect):
    began = []

    @lameduck.tool("mail", effect=effect, verify=lambda: False, lands_within=0)
    def send():
        began.append(1)
        loop.call_soon_threadsafe(scope.reschedule, 0)
        time.sleep(0.1)
        return "sent"

    async with lameduck.Guard(tmp_path / "store.db").run("run") as run:
        loop = asyncio.get_running_loop()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as scope:
                await run.step("a", send)
        assert await run.step("a", send) == "sent"
    assert (began, run.state) == ([1], "finished")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_probe(tmp_path):
    guard, release = lameduck.Guard(tmp_path / "store.db"), threading.Event()
    guard.watch("crm", lambda: release.wait(10), timeout="5s")

    def child():
        release.set()
        with guard.run("child", {"crm": 1}):
            pass

    with guard.run("parent"):
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(4)
        release.set()
    assert process.exitcode == 0
