"""Work that is handed to a worker belongs to the run or step that handed it over."""

import asyncio
import logging
import multiprocessing.pool
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from logging.handlers import QueueHandler, QueueListener

import anyio
import httpx
import openai
import pytest
import requests
from anyio.from_thread import start_blocking_portal

import lameduck
from lameduck.effects.blocks import step_served
from lameduck.http import guarded
from tests.http.conftest import service  # noqa: F401
from tests.http.test_repeats import OK, SOON, attempt
from tests.matrix.test_threads import Slow, guard, in_a_thread  # noqa: F401

# ruff: noqa: F811
send = lameduck.tool("mail")(lambda: "sent")
numbers = count()


def do(job):
    _, work, ended = job
    try:
        ended.set_result(work())
    except Exception as error:
        ended.set_exception(error)


def handing(put):
    """Makes a function that hands work over and returns its future."""

    def hand(work):
        job = (next(numbers), work, Future())
        put(job)
        return job[2]

    return hand


@contextmanager
def thread_with(kind):
    jobs, stop = kind(), (float("inf"),)

    def serve():
        for job in iter(jobs.get, stop):
            do(job)

    in_a_thread(serve, daemon=True)
    yield handing(jobs.put)
    jobs.put(stop)


@contextmanager
def thread_that_polls():
    jobs, stop = queue.Queue(), threading.Event()

    def next_job():
        with suppress(queue.Empty):
            return jobs.get(timeout=0.002)

    def serve():
        while not stop.is_set():
            if job := next_job():
                do(job)

    in_a_thread(serve, daemon=True)
    yield handing(jobs.put_nowait)
    stop.set()


@contextmanager
def thread_pool():
    with multiprocessing.pool.ThreadPool(1) as pool:
        yield handing(lambda job: pool.apply_async(do, (job,)))


@contextmanager
def loop_with(way):
    started, jobs = Future(), asyncio.Queue()

    async def work(job):
        await asyncio.to_thread(do, job)

    async def serve():
        while True:
            with suppress(TimeoutError):
                await work(await asyncio.wait_for(jobs.get(), 0.002))

    async def main():
        worker, stop = asyncio.create_task(serve()), asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stop))
        await stop.wait()
        while not worker.done():
            worker.cancel()
            await asyncio.sleep(0)

    ended = in_a_thread(lambda: asyncio.run(main()), daemon=True)
    loop, stop = started.result()
    ways = {
        "queue": partial(loop.call_soon_threadsafe, jobs.put_nowait),
        "coroutine": lambda job: asyncio.run_coroutine_threadsafe(work(job), loop),
        "callback": partial(loop.call_soon_threadsafe, do),
    }
    yield handing(ways[way])
    loop.call_soon_threadsafe(stop.set)
    ended.result()


@contextmanager
def task_with_a_stream():
    async def serve(jobs, task_status):
        with jobs:
            task_status.started()
            async for job in jobs:
                await anyio.to_thread.run_sync(do, job)

    handed, jobs = anyio.create_memory_object_stream(10)
    with start_blocking_portal() as portal:
        portal.start_task(serve, jobs)
        loop = portal.call(asyncio.get_running_loop)
        yield handing(lambda job: loop.call_soon_threadsafe(handed.send_nowait, job))
        portal.call(handed.close)


WORKERS = {
    "Queue": partial(thread_with, queue.Queue),
    "LifoQueue": partial(thread_with, queue.LifoQueue),
    "PriorityQueue": partial(thread_with, queue.PriorityQueue),
    "polled": thread_that_polls,
    "ThreadPool": thread_pool,
    "asyncio.Queue": partial(loop_with, "queue"),
    "anyio's stream": task_with_a_stream,
    "run_coroutine_threadsafe": partial(loop_with, "coroutine"),
    "call_soon_threadsafe": partial(loop_with, "callback"),
}
KINDS = ["Queue", "ThreadPool", "asyncio.Queue", "anyio's stream", "run_coroutine_threadsafe"]


@pytest.fixture
def outside():
    """Calls a function in a thread that has nothing to do with a run."""
    with thread_with(queue.SimpleQueue) as hand:
        yield lambda work: hand(work).result(5)


@pytest.fixture
def patient(monkeypatch):
    """A busy machine may keep a worker for longer than a step waits."""
    monkeypatch.setattr("lameduck.runs.http.unseen.watching._TO_WIND_UP", 30)


@pytest.mark.parametrize("older", [True, False])
@pytest.mark.parametrize("name", WORKERS)
def test_a_worker_calls_a_tool_for_a_step_or_a_stranger_but_not_for_the_run(
    guard, outside, name, older
):
    with ExitStack() as stack:
        hand = stack.enter_context(WORKERS[name]()) if older else None
        with guard.run("r") as run:
            hand = hand or stack.enter_context(WORKERS[name]())
            assert hand(send).exception(5).code == "NOT_A_STEP"
            assert run.step("a", lameduck.tool("mail")(lambda: hand(send).result(5))) == "sent"
            assert outside(lambda: hand(send).result(5)) == "sent"
            assert in_a_thread(lambda: hand(send).result(5)).exception().code == "NOT_A_STEP"

            go = threading.Event()
            beside = hand(lambda: go.wait(5) and send())
            meanwhile = lameduck.tool("mail")(lambda: go.set() or beside.exception(5).code)
            assert run.step("b", meanwhile) == "NOT_A_STEP"
        assert hand(send).result(5) == "sent"


@pytest.mark.parametrize("name", KINDS)
def test_an_sdk_in_a_worker_does_not_resend_a_steps_write(guard, service, name):
    client = guarded(openai.OpenAI(base_url=service.url, api_key="key", max_retries=1), guard)
    post = partial(client.post, "/", cast_to=object)
    with WORKERS[name]() as hand:
        service.answer((502, SOON, b""), OK)
        assert attempt(guard, lambda: hand(post).result(5)) == "raised"
        assert len(service.asked) == 1
        service.answer((502, SOON, b""), OK)
        assert hand(post).result(5) == {"id": "1"}


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_a_write_that_timed_out_is_not_repeated_while_a_worker_has_it(guard, name, waits):
    slow, before = Slow(), Slow()
    with WORKERS[name]() as hand, guard.run("r") as run:
        if waits:
            hand(lambda: before.began.set() or slow.go.wait(5))
            before.began.wait(5)
        pay = slow.declare(lambda: hand(slow.write).result(timeout=0.01))
        with pytest.raises(TimeoutError):
            run.step("pay", pay)
        threading.Timer(0.05, slow.go.set).start()
        run.step("pay", pay)
        hand(int).result(5)
    assert slow.landed == [1]


@pytest.mark.parametrize("name", KINDS)
def test_a_refusal_that_a_worker_met_leaves_its_step_not_done(guard, service, name, patient):
    session = guarded(requests.Session(), guard)
    service.answer((422, {}, {}))

    def order(ended):
        do((0, lambda: session.post(service.url).raise_for_status(), ended))
        time.sleep(0.01)  # The step hears of it before the worker is back at its queue.

    def ask():
        hand(partial(order, ended := Future()))
        ended.result(5)

    with WORKERS[name]() as hand:
        assert [attempt(guard, ask) for _ in range(2)] == ["raised", "raised"]


def test_a_refused_step_is_unknown_while_a_worker_has_its_write(guard, service):
    session, slow = guarded(requests.Session(), guard), Slow()
    service.answer((422, {}, {}))
    with thread_with(queue.Queue) as hand:

        def order():
            hand(slow.write)
            session.post(service.url).raise_for_status()

        assert [attempt(guard, order) for _ in range(2)] == ["raised", "OUTCOME_UNKNOWN"]
        slow.go.set()


def test_what_was_waiting_in_a_queue_belongs_to_whoever_starts_its_worker(guard):
    jobs = queue.Queue()
    with guard.run("earlier"):
        pass
    jobs.put("before the run")
    with guard.run("r") as run:
        take = partial(in_a_thread, lambda: jobs.get() and send())
        assert take().exception().code == "NOT_A_STEP"
        jobs.put("before the step")
        assert run.step("a", lameduck.tool("mail")(lambda: take().result())) == "sent"


def test_a_run_and_a_step_that_take_an_item_stay_what_they_are(guard, outside):
    inbox = queue.Queue()
    with guard.run("r") as run:
        outside(lambda: inbox.put(1))
        with pytest.raises(lameduck.Refused, match="NOT_A_STEP"):
            inbox.get() and send()
        inbox.put(2)
        assert run.step("a", lameduck.tool("mail")(lambda: inbox.get() and send())) == "sent"


def test_a_borrowed_item_hands_no_work_over(guard, outside):
    connections = queue.LifoQueue()
    connections.put(object())

    def borrowing(work):
        connection = connections.get()
        try:
            return work()
        finally:
            connections.put(connection)

    with thread_with(queue.Queue) as hand, guard.run("r"):
        for _ in range(2):
            borrowing(int)
            assert outside(partial(borrowing, send)) == "sent"
            assert hand(partial(borrowing, send)).exception().code == "NOT_A_STEP"


def test_a_pools_thread_that_read_a_runs_progress_serves_others_afterwards(guard, outside):
    progress = queue.Queue()
    with ThreadPoolExecutor(1) as server, guard.run("r"):
        progress.put("half")
        outside(lambda: server.submit(lambda: progress.get()).result())
        assert outside(lambda: server.submit(send).result()) == "sent"


def test_a_log_listener_is_no_worker_of_the_run(guard):
    records, alerted = queue.Queue(), Future()
    handler = logging.Handler()
    handler.emit = lambda record: do((0, send, alerted))
    listener = QueueListener(records, handler)
    listener.start()
    with guard.run("r"):
        QueueHandler(records).handle(logging.makeLogRecord({}))
        assert alerted.result(5) == "sent"
    listener.stop()


def test_a_worker_on_a_simple_queue_is_refused_with_the_way_out(guard):
    with guard.run("r") as run, thread_with(queue.SimpleQueue) as hand:
        ask = lameduck.tool("mail")(lambda: str(hand(send).exception()))
        assert "queue.Queue" in run.step("a", ask)


def test_a_task_that_one_step_started_serves_the_next_as_that_step(guard):
    async def main():
        jobs, workers = asyncio.Queue(), []

        async def serve():
            while True:
                (await jobs.get()).set_result(lameduck.current_step().key)

        @lameduck.tool("mail")
        async def ask():
            workers[:] = workers or [asyncio.create_task(serve())]
            jobs.put_nowait(answer := asyncio.Future())
            return await answer

        async with guard.run("r") as run:
            assert [await run.step(key, ask) for key in "ab"] == ["a", "b"]
        workers[0].cancel()

    asyncio.run(main())


def test_tasks_of_a_run_do_not_call_tools_for_a_step_that_has_ended(guard):
    async def main():
        jobs = asyncio.Queue()

        async def take():
            return await jobs.get() and send()

        async with guard.run("r") as run:
            await run.step("list", lameduck.tool("crm")(lambda: jobs.put_nowait("ada")))
            with pytest.raises(lameduck.Refused, match="NOT_A_STEP"):
                await asyncio.create_task(take())

    asyncio.run(main())


def test_a_task_that_is_started_for_an_item_keeps_its_sender(guard):
    async def handle():
        return send()

    async def dispatch(jobs):
        await jobs.get()
        handler = asyncio.create_task(handle())
        jobs.task_done()
        return send(), *await asyncio.gather(handler, return_exceptions=True)

    async def main():
        dispatcher = asyncio.create_task(dispatch(jobs := asyncio.Queue()))
        async with guard.run("r"):
            await jobs.put("ada")
            return await dispatcher

    afterwards, handled = asyncio.run(main())
    assert (afterwards, handled.code) == ("sent", "NOT_A_STEP")


def test_a_program_that_only_heard_from_a_step_does_not_keep_it_under_way(guard):
    progress = asyncio.Queue()

    @lameduck.tool("pay")
    async def pay():
        progress.put_nowait("begun")
        await asyncio.Event().wait()

    async def work():
        async with guard.run("r") as run:
            await run.step("pay", pay)

    async def main():
        task = asyncio.create_task(work())
        await progress.get()
        task.cancel()
        await asyncio.wait([task])
        guard.resolve("r", "pay", happened=False)

    asyncio.run(main())


def ordering_through_a_task(guard, service, *, tidies_up):
    """A tool whose worker is a task that awaits something more after it has answered."""
    client, jobs = guarded(httpx.AsyncClient(), guard), asyncio.Queue()
    service.answer((422, {}, {}))

    async def serve():
        async with client:
            while answer := await jobs.get():
                answer.set_result(await client.post(service.url))
                await tidies_up()

    @lameduck.tool("shop")
    async def order():
        jobs.put_nowait(answer := asyncio.Future())
        (await answer).raise_for_status()

    return order, asyncio.create_task(serve())


def test_a_refused_step_lets_its_loop_run_while_its_worker_winds_up(guard, service, patient):
    async def main():
        pause = partial(asyncio.sleep, 0.005)
        order, worker = ordering_through_a_task(guard, service, tidies_up=pause)
        async with guard.run("r") as run:
            for _ in range(2):
                with pytest.raises(httpx.HTTPStatusError):
                    await run.step("order", order)
        worker.cancel()

    asyncio.run(main())
    assert len(service.asked) == 2


def test_a_refused_step_that_is_cancelled_while_its_worker_winds_up_is_unknown(
    guard, service, patient
):
    async def main():
        async def cancelling():
            await asyncio.sleep(0.005)
            step.cancel()
            await asyncio.wait([step])

        order, worker = ordering_through_a_task(guard, service, tidies_up=cancelling)
        with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"):
            async with guard.run("r") as run:
                step = asyncio.ensure_future(run.step("order", order))
                await asyncio.wait([step])
                assert step.cancelled()
                await run.step("order", order)
        worker.cancel()

    asyncio.run(main())
    assert len(service.asked) == 1


@pytest.mark.parametrize("room", [0, 1, 10])
def test_each_item_of_a_stream_keeps_its_sender(guard, room):
    """Some go to a worker that waits, some to the buffer, and some wait for room."""

    async def serve(jobs):
        async for answer in jobs:
            await asyncio.sleep(0)
            do((0, lambda: step_served().step.key, answer))

    async def main():
        handed, jobs = anyio.create_memory_object_stream(room)

        @lameduck.tool("mail")
        async def ask():
            await handed.send(answer := asyncio.Future())
            return await answer

        workers = asyncio.gather(*(serve(jobs) for _ in range(3)))
        await asyncio.sleep(0.001)
        with handed, jobs:
            async with guard.run("r") as run:
                assert await asyncio.gather(*(run.step(key, ask) for key in keys)) == keys
            handed.close()
            await workers

    keys = list("abcdefgh")
    asyncio.run(main())
