"""A thread that was not given the context still belongs to the run or step that set it to work."""

import asyncio
import multiprocessing
import socket
import socketserver
import subprocess
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import anyio.to_thread
import pytest

import lameduck
from tests.proxy.harness import until


def in_a_thread(work, kind=threading.Thread, **options):
    ended = Future()
    ended.set_running_or_notify_cancel()

    def run():
        try:
            ended.set_result(work())
        except Exception as error:
            ended.set_exception(error)

    (kind(0, run) if kind is threading.Timer else kind(target=run, **options)).start()
    return ended


@pytest.fixture
def ways():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # Its thread is older than the run.
        yield {
            "thread": in_a_thread,
            "daemon": lambda work: in_a_thread(work, daemon=True),
            "timer": lambda work: in_a_thread(work, threading.Timer),
            "pool": lambda work: pool.submit(work),
            "pool in a thread": lambda work: in_a_thread(lambda: pool.submit(work).result()),
        }


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(str(tmp_path / "store.db")) as guard:
        yield guard


def test_a_tool_is_not_called_directly_from_a_thread_of_the_run(guard, ways):
    sent = []
    send = lameduck.tool("mail")(lambda: sent.append(1))
    for name, start in ways.items():
        through_a_step = lameduck.tool("mail")(lambda start=start: start(send).result())
        with guard.run(name) as run:
            assert start(send).exception().code == "NOT_A_STEP", name
            assert not sent
            start(lambda run=run: run.step("own", send)).result()
            run.step("inner", through_a_step)
        start(send).result()
        assert len(sent) == 3, name
        sent.clear()


def test_a_step_in_a_thread_of_a_group_is_undone_with_it(guard, ways):
    undone = []
    make = lameduck.tool("crm", undo=undone.append)(lambda name: name)
    for name, start in ways.items():
        with suppress(ValueError), guard.run(name) as run, run.together():
            start(partial(run.step, "a", make, name)).result()
            raise ValueError
    assert undone == list(ways)


def test_a_thread_that_outlives_its_run_is_outside_it(guard):
    left, send = threading.Event(), lameduck.tool("mail")(lambda: "sent")
    with guard.run("r"):
        ended = in_a_thread(lambda: left.wait() and send())
    left.set()
    assert ended.result() == "sent"


def test_a_server_that_a_run_started_calls_its_own_tools(guard):
    answer = lameduck.tool("mail")(lambda connection: connection.send(b"sent"))

    @lameduck.tool("mail")
    def ask(address):
        with socket.create_connection(address) as connection:
            return connection.recv(4)

    server = socketserver.TCPServer(("127.0.0.1", 0), lambda to, *_: answer(to))
    with server, guard.run("r") as run:
        in_a_thread(server.handle_request)
        assert run.step("a", ask, server.server_address) == b"sent"


class Slow:
    """A write that lands when it is told to, and whose `verify` is believed at once."""

    def __init__(self):
        self.began, self.go, self.landed = threading.Event(), threading.Event(), []

    def write(self):
        self.began.set()
        self.go.wait(10)
        self.landed.append(1)

    def declare(self, function):
        return lameduck.tool("pay", verify=lambda: bool(self.landed), lands_within=0.01)(function)


async def later(work):
    work.__self__.began.set()
    await asyncio.sleep(0.05)
    work.__self__.landed.append(1)


AWAITED = {
    "to_thread": asyncio.to_thread,
    "executor": lambda work: asyncio.get_running_loop().run_in_executor(None, work),
    "anyio": lambda work: anyio.to_thread.run_sync(work, abandon_on_cancel=True),
    "thread": lambda work: asyncio.wrap_future(in_a_thread(work)),
    "shield": lambda work: asyncio.shield(later(work)),
}


@pytest.mark.parametrize("way", AWAITED)
def test_a_cancelled_async_tool_is_not_repeated_while_its_thread_runs(guard, way):
    slow = Slow()

    @slow.declare
    async def pay():
        await AWAITED[way](slow.write)

    async def work():
        async with guard.run("r") as run:
            first = asyncio.ensure_future(run.step("pay", pay))
            while not slow.began.is_set():
                await asyncio.sleep(0.001)
            first.cancel()
            await asyncio.wait([first])
            slow.began.clear()
            asyncio.get_running_loop().call_later(0.08, slow.go.set)
            await run.step("pay", pay)

    asyncio.run(work())
    assert slow.landed == [1] and not slow.began.is_set()


def pay_slowly(ledger):
    time.sleep(0.1)
    with ledger.open("a") as file:
        file.write("paid\n")


def joined(kind):
    def way(_, ledger):
        worker = kind(target=pay_slowly, args=(ledger,))
        worker.start()
        worker.join(0.01)
        raise RuntimeError("The bank is slow")

    return way


def in_an_executor(stack, ledger):
    try:
        stack.enter_context(ProcessPoolExecutor(1, FORK)).submit(pay_slowly, ledger).result(0.01)
    except TimeoutError:
        raise RuntimeError("The bank is slow") from None


def in_a_pool(stack, ledger):
    stack.enter_context(FORK.Pool(1)).apply_async(pay_slowly, (ledger,)).get(0.01)


def in_a_shell(stack, ledger):
    stack.enter_context(subprocess.Popen([*SHELL, ledger])).wait(0.01)


async def in_a_shell_of_asyncio(_, ledger):
    process = await asyncio.create_subprocess_exec(*SHELL, ledger)
    await asyncio.wait_for(process.communicate(), 0.01)


async def in_a_task(_, ledger):
    async def pay():
        await asyncio.sleep(0.1)
        ledger.write_text(ledger.read_text() + "paid\n")

    await asyncio.wait([asyncio.create_task(pay())], timeout=0.01)
    raise RuntimeError("The bank is slow")


FORK, SHELL = multiprocessing.get_context("fork"), ["sh", "-c", 'sleep 0.1; echo paid >> "$0"']
GIVEN_UP = [joined(threading.Thread), joined(FORK.Process), in_an_executor, in_a_pool, in_a_shell]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("way", [*GIVEN_UP, in_a_shell_of_asyncio, in_a_task])
def test_a_write_has_not_ended_while_what_it_waited_for_goes_on(guard, tmp_path, way):
    ledger, tries = tmp_path / "ledger", []
    ledger.touch()

    async def work(stack):
        @lameduck.tool("pay", verify=lambda: ledger.read_text() or None, lands_within=0)
        def pay():
            tries.append(1)
            return way(stack, ledger)

        async with guard.run("r") as run:
            with suppress(Exception):
                await run.step("pay", pay)
            return await run.step("pay", pay)

    with ExitStack() as stack:
        assert (asyncio.run(work(stack)), tries) == ("paid\n", [1])


def test_a_plain_tool_that_times_out_keeps_its_run_while_its_task_runs(guard, ways):
    slow = Slow()
    pay = slow.declare(lambda: ways["pool"](slow.write).result(timeout=0.01))
    with suppress(TimeoutError, lameduck.Parked), guard.run("r") as run:
        run.step("pay", pay)
    with pytest.raises(lameduck.Refused) as busy:
        guard.resolve("r", "pay", happened=False)
    assert busy.value.code == "RUN_BUSY"
    slow.go.set()
    until(lambda: slow.landed)
    with guard.run("r") as run:
        run.step("pay", pay)
    assert slow.landed == [1]
