import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import lameduck
from lameduck import Parked, Standing
from lameduck.runs import monitor
from lameduck.store import runs
from lameduck.store.database import Mode
from tests.store.things import eventually


@pytest.fixture
def guard(store_url):
    with lameduck.Guard(store_url) as made:
        yield made


def recorder(capability="a", **options):
    made = []

    async def act(name, pause=0.0):
        await asyncio.sleep(pause)
        if isinstance(name, Exception):
            raise name
        made.append(name)
        return name

    return made, lameduck.tool(capability, undo=made.remove, **options)(act)


async def test_concurrent_steps_use_up_a_quota_exactly(guard):
    made, tool = recorder()
    guard.limit("a", 100, per="1d")
    with pytest.raises(Parked, match="QUOTA_EXHAUSTED"):
        async with guard.run("r", {"a": 100}, concurrency=100) as run:
            await asyncio.gather(*(run.step(f"k{n}", tool, n) for n in range(100)))
            await run.step("more", tool, "more")
    assert sorted(made) == list(range(100))


def test_threads_share_a_run_and_one_key_is_called_once(guard):
    made = []
    tool = lameduck.tool("a")(lambda n: (time.sleep(0.002), made.append(n), n)[-1])
    guard.limit("a", 20, per="1d")
    with guard.run("r", {"a": 20}) as run, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: run.step(f"k{n // 4}", tool, n // 4), range(80)))
    assert (results, sorted(made)) == ([n // 4 for n in range(80)], list(range(20)))


async def test_a_group_belongs_to_its_task_and_finishes_when_a_sibling_fails(guard):
    made, tool = recorder()

    async def pair(run, name, second, pause):
        async with run.together():
            await run.step(f"{name}1", tool, f"{name}1")
            await run.step(f"{name}2", tool, second, pause)

    with pytest.raises(lameduck.NothingHappened):
        async with guard.run("r") as run:
            await asyncio.gather(
                pair(run, "x", lameduck.NothingHappened(), 0), pair(run, "y", "y2", 0.1)
            )
    assert made == ["y1", "y2"]


async def test_a_failed_group_waits_for_its_calls_in_flight_and_undoes_them_too(guard):
    made, tool = recorder()
    with pytest.raises(lameduck.NothingHappened):
        async with guard.run("r") as run, run.together():
            await asyncio.gather(
                run.step("slow", tool, "slow", 0.1),
                run.step("bad", tool, lameduck.NothingHappened()),
            )
    assert (made, run.state) == ([], "failed")


async def test_a_cancelled_write_is_unknown(guard):
    called = asyncio.Event()

    @lameduck.tool("a")
    async def hang():
        called.set()
        await asyncio.Event().wait()

    async def work():
        async with guard.run("r") as run:
            await run.step("k", hang)

    task = asyncio.create_task(work())
    await called.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [step.key for step in guard.handoff("r").unknown] == ["k"]


@pytest.mark.parametrize("turns", [1, 2, 3, 5, 8, 13, 21, 34, 55, 89])
async def test_a_cancellation_at_any_moment_leaves_the_run_free_and_the_record_true(guard, turns):
    made = []

    @lameduck.tool("a")
    async def act(n):
        made.append(n)

    async def work():
        async with guard.run("r") as run:
            for n in range(4):
                await run.step(f"k{n}", act, n)

    task = asyncio.create_task(work())
    for _ in range(turns):
        await asyncio.sleep(0)
        time.sleep(0.0002)
    task.cancel()
    await asyncio.wait([task])
    await work()
    assert made == [0, 1, 2, 3]


def test_a_functions_stop_iteration_reaches_its_caller(guard):
    with guard.run("r") as run, pytest.raises(StopIteration):
        run.step("k", lameduck.tool("a", effect="read")(lambda: next(iter([]))))


def test_an_async_tool_in_a_sync_run_is_an_error_that_leaves_nothing_unknown(guard):
    with guard.run("r") as run, pytest.raises(TypeError, match="async run"):
        run.step("k", recorder()[1], "x")
    assert run.state == "finished"


def test_an_idle_run_hands_off_before_its_capability_goes(store_url, clock):
    deadline = [None]
    guard = lameduck.Guard(store_url, clock=clock)
    guard.watch("a", lambda: Standing(deadline=deadline[0]), every=0.02)
    with guard, guard.run("r", {"a": 5}) as run:
        deadline[0] = clock.after(30)
        clock.advance(1)
        give_up = time.monotonic() + 20
        while run.state != "parked" and time.monotonic() < give_up:
            time.sleep(0.01)
        assert guard.handoff("r").code == "HANDOFF_REQUIRED"


WORKER = """
import sys, time, lameduck
@lameduck.tool("a")
def act(n):
    print(n, flush=True)
    if n == int(sys.argv[2]):
        time.sleep(60)
with lameduck.Guard(sys.argv[1]).run("r", {"a": 3}) as run:
    for n in range(3):
        run.step(f"k{n}", act, n)
"""


def test_a_kill_between_an_effect_and_its_record_repeats_nothing(guard, store_url):
    command = [sys.executable, "-c", WORKER, store_url]
    with subprocess.Popen([*command, "1"], stdout=subprocess.PIPE, text=True) as first:
        assert [first.stdout.readline(), first.stdout.readline()] == ["0\n", "1\n"]
        with pytest.raises(lameduck.Refused, match="RUN_BUSY"), guard.run("r"):
            pass
        first.kill()
    second = subprocess.run([*command, "-1"], capture_output=True, text=True)
    assert (second.stdout, "OUTCOME_UNKNOWN" in second.stderr) == ("", True)
    guard.resolve("r", "k1", happened=True)
    assert subprocess.check_output([*command, "-1"], text=True) == "2\n"


async def test_a_locked_store_holds_up_a_step_and_never_the_event_loop(tmp_path):
    made, tool = recorder()
    read = lameduck.tool("a", effect="read")(tool.function)
    with lameduck.Guard(tmp_path / "s.db") as guard:
        async with guard.run("r") as run:
            await run.step("warm", read, "warm")
            with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                step = asyncio.create_task(run.step("k", read, "k"))
                await asyncio.sleep(0.1)
                assert not step.done()
            assert await step == await run.step("k", read, "k") == "k"
    assert made == ["warm", "k"]


async def test_async_reads_alone_still_checkpoint_the_log(tmp_path):
    read = lameduck.tool("a", effect="read")(recorder()[1].function)
    with lameduck.Guard(tmp_path / "s.db") as guard:
        async with guard.run("r") as run:
            for number in range(1500):
                await run.step(f"k{number}", read, "x" * 100)
            assert (tmp_path / "s.db-wal").stat().st_size < 10 * 2**20


async def test_erasing_waits_for_a_reader_even_straight_after_an_async_step(tmp_path):
    read = lameduck.tool("a", effect="read")(recorder()[1].function)
    with lameduck.Guard(tmp_path / "s.db") as guard:
        async with guard.run("r") as run:
            await run.step("k", read, "k")
            other = sqlite3.connect(
                tmp_path / "s.db", isolation_level=None, check_same_thread=False
            )
            other.execute("BEGIN")
            other.execute("SELECT * FROM steps").fetchall()
            threading.Timer(0.1, other.close).start()
            guard._access.store.erase()
            assert (tmp_path / "s.db-wal").stat().st_size == 0


def test_a_run_that_cannot_be_handed_off_does_not_cost_others_their_handoffs(
    store_url, monkeypatch
):
    monkeypatch.setattr(monitor, "TICK", 0.02)
    with lameduck.Guard(store_url) as guard, ExitStack() as open_runs:
        good = [open_runs.enter_context(guard.run(f"run{n}", {"crm": 1})) for n in range(40)]
        open_runs.enter_context(guard.run("damaged", {"crm": 1}))
        guard._access.store.transact(Mode.WRITE, runs.save, "damaged", "x", None, b"\xff")
        with lameduck.Operator(store_url) as operator:
            operator.revoke("crm")
        eventually(lambda: all(run.state == "parked" for run in good))
        assert guard.handoff("run7").code == "DENIED"


async def test_a_call_that_an_async_wrapper_hands_on_is_made_inside_the_step(guard):
    keys = []

    async def send():
        keys.append(lameduck.current_step().key)
        return "sent"

    @lameduck.tool("mail")
    async def wrapper():
        return send()

    for _ in range(2):
        async with guard.run("wrapped") as run:
            assert await run.step("mail", wrapper) == "sent"
    assert keys == ["mail"]
