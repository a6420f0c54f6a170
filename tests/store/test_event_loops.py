"""On Postgres an event loop waits for a step's commit itself."""

import asyncio
import threading

import pytest

import lameduck
from lameduck.effects import awaiting
from lameduck.store.database import Mode
from lameduck.store.postgres import pool
from lameduck.store.postgres.pipeline import Pipeline
from lameduck.store.store import Job
from lameduck.store.transactions import loop_queue
from tests.store.things import eventually, held, put


def free_places(store):
    return store.database.pool._places.qsize()


def test_a_loop_that_is_closed_during_a_commit_keeps_no_connection(postgres_url, open_store):
    store, loop = open_store(postgres_url), asyncio.new_event_loop()

    async def start():
        waiting = loop_queue.queue_for(store).run(Job(store, Mode.SYNCED, put, ("a",), brief=True))
        waiting.send(None)
        loop.call_soon(loop.stop)
        return waiting

    task = loop.create_task(start())
    loop.run_forever()
    assert free_places(store) == pool.SIZE - 1
    task.result().close()
    loop.close()
    eventually(lambda: free_places(store) == pool.SIZE)
    assert held(store) == {"a": 0}


def test_an_interrupt_while_an_answer_is_read_leaves_no_task_waiting(
    postgres_url, open_store, monkeypatch
):
    store, loop = open_store(postgres_url), asyncio.new_event_loop()
    job = Job(store, Mode.SYNCED, put, ("a",), brief=True)

    def interrupt(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    async def commit():
        await loop_queue.queue_for(store).run(job)

    task = loop.create_task(commit())
    monkeypatch.setattr(Pipeline, "_take_in", interrupt)
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(task)
    loop.run_until_complete(asyncio.wait_for(task, 10))
    loop.close()
    assert (job.error, held(store), free_places(store)) == (None, {"a": 0}, pool.SIZE)


def test_a_read_is_not_run_in_a_writers_transaction(postgres_url, open_store):
    store = open_store(postgres_url)
    jobs = [Job(store, mode, lambda tx: tx.mode, (), brief=True) for mode in Mode]

    async def main():
        await asyncio.gather(*map(loop_queue.queue_for(store).run, jobs))

    asyncio.run(main())
    assert jobs[0].result is Mode.READ


@pytest.mark.parametrize("effect", ["write", "read"])
def test_an_async_step_needs_no_thread(postgres_url, effect, monkeypatch):
    @lameduck.tool("crm", effect=effect)
    async def echo(value):
        return value

    async def main():
        async with guard.run("run") as run:
            await run.step("first", echo, 0), await run.step("second", echo, 0)
            with monkeypatch.context() as patch:
                patch.setattr(loop_queue, "_threads", None)
                return [await run.step(f"k{n}", echo, n) for n in range(5)]

    with lameduck.Guard(postgres_url) as guard:
        assert asyncio.run(main()) == list(range(5))


@pytest.mark.parametrize("size", [1, 2**24])
def test_the_loop_goes_on_while_a_step_waits_for_a_lock(postgres_url, open_store, size):
    other, locked, release = open_store(postgres_url), threading.Event(), threading.Event()

    def hog(tx):
        tx.lock("run:run")
        tx.now()
        locked.set()
        assert release.wait(10)

    async def main():
        tool = lameduck.tool("crm")(len)
        async with guard.run("run") as run:
            await run.step("first", tool, "")
            hogging = asyncio.create_task(asyncio.to_thread(other.transact, Mode.WRITE, hog))
            await asyncio.to_thread(locked.wait)
            step = asyncio.create_task(run.step("large", tool, "x" * size))
            await asyncio.sleep(0.05)
            assert not step.done()
            release.set()
            await hogging
            return await step

    with lameduck.Guard(postgres_url) as guard:
        assert asyncio.run(main()) == size


@pytest.mark.parametrize("brief", [True, False])
def test_traces_are_erased_before_the_answer_and_not_on_the_loop(
    tmp_path, open_store, monkeypatch, brief
):
    store, erased_in = open_store(str(tmp_path / "store.db")), []
    monkeypatch.setattr(store.database, "erase", lambda: erased_in.append(threading.get_ident()))

    def body(tx):
        put(tx, "a")
        tx.leaves_traces = True

    def flow():
        yield Job(store, Mode.WRITE, body, (), brief=brief)
        return list(erased_in)

    [thread] = asyncio.run(awaiting.drive(flow()))
    assert thread != threading.get_ident()
    assert held(store) == {"a": 0}


@pytest.mark.parametrize("callback", ["_flush", "finish"])
def test_an_exit_that_costs_the_loop_a_callback_leaves_no_task_waiting(
    tmp_path, open_store, monkeypatch, callback
):
    store, loop = open_store(str(tmp_path / "store.db")), asyncio.new_event_loop()

    def exit_once(*_):
        monkeypatch.undo()
        raise SystemExit

    async def commit():
        return await loop_queue.queue_for(store).run(Job(store, Mode.SYNCED, put, ("a",)))

    monkeypatch.setattr(loop_queue.LoopQueue, callback, exit_once)
    task = loop.create_task(commit())
    with pytest.raises(SystemExit):
        loop.run_until_complete(task)
    task.cancel()  # As `asyncio.run` does next.
    ended, _ = loop.run_until_complete(asyncio.wait([task], timeout=10))
    loop.close()
    assert (ended, held(store)) == ({task}, {"a": 0})
