"""Postgres behind a relay that stays up and passes nothing on."""

import asyncio
import signal
import threading
import time

import pytest

import lameduck
from lameduck.store import database
from lameduck.store.database import Mode
from lameduck.store.postgres import commits, connecting, pipeline, pool
from lameduck.store.transactions import batches, cancelling, loop_queue
from tests.store.things import eventually, held, put
from tests.store.wire import Wire


@pytest.fixture
def wire(postgres, monkeypatch):
    monkeypatch.setattr(connecting, "GLANCE", 0.02)
    monkeypatch.setattr(pipeline, "QUIET", 0.1)
    monkeypatch.setattr(loop_queue, "_SLOW", 0.02)
    monkeypatch.setattr(cancelling, "LAST_CHANCE", 0.2)
    made = Wire(postgres)
    yield made
    made.close()


def states(wire):
    schema = wire.direct.partition("schema=")[2]
    return dict(wire.cluster.sql(f"SELECT key, state FROM {schema}.steps"))


@pytest.mark.parametrize("driver", ["sync", "async"])
@pytest.mark.parametrize("lost", ["request", "answer"])
@pytest.mark.parametrize("half", [b"step_intent_receipt", b"step_outcome_receipt"])
def test_a_step_goes_on_over_a_new_connection_and_is_made_once(wire, half, lost, driver):
    calls = []
    tool = lameduck.tool("crm")(lambda name: calls.append(name))

    def work(guard):
        with guard.run("run") as run:
            run.step("a", tool, "a")
            wire.cut = (half, f"{lost}, silently")
            run.step("b", tool, "b")

    async def work_async(guard):
        async with guard.run("run") as run:
            await run.step("a", tool, "a")
            wire.cut = (half, f"{lost}, silently")
            await run.step("b", tool, "b")

    with lameduck.Guard(wire.url) as guard:
        work(guard) if driver == "sync" else asyncio.run(work_async(guard))
    assert (wire.cut, calls, states(wire)) == (None, ["a", "b"], {"a": "done", "b": "done"})


def test_a_request_too_large_for_the_socket_is_not_stuck(wire, open_store):
    store = open_store(wire.url)
    wire.cut = (b"needle", "request, silently")
    sql = "INSERT INTO things VALUES ('a', length(?))"
    store.transact(Mode.SYNCED, lambda tx: tx.do(sql, "needle" * 2_000_000))
    assert held(store) == {"a": 12_000_000}


def test_a_slow_statement_is_waited_for(wire, open_store):
    tries = []

    def slow(tx):
        tries.append(tx.value("SELECT pg_sleep(0.5)::text"))

    store = open_store(wire.url)
    store.transact(Mode.READ, slow)
    assert len(tries) == 1 and not store.database.pool.was_lost


def test_a_server_that_stays_silent_is_an_error(wire, open_store, monkeypatch):
    store = open_store(f"{wire.url}&connect_timeout=2")
    for module in (database, batches, pool):
        monkeypatch.setattr(module, "RETRY_FOR", 0)
    monkeypatch.setattr(pipeline, "SILENCE", 0)
    wire.passing.clear()
    with pytest.raises(lameduck.StoreError, match="cannot be reached"):
        store.transact(Mode.READ, lambda tx: tx.now())
    wire.passing.set()
    store.transact(Mode.SYNCED, put, "a")
    assert held(store) == {"a": 0}


@pytest.mark.parametrize("when", ["entering", "before the call", "after the call"])
def test_a_timeout_gets_through_and_no_result_is_lost(wire, when):
    calls = []

    @lameduck.tool("crm", effect="idempotent" if when == "before the call" else "write")
    async def pay():
        calls.append(1)
        if when == "after the call":
            wire.passing.clear()
        return "paid"

    async def work(guard):
        async with asyncio.timeout(None) as timeout:
            if when == "entering":
                timeout.reschedule(time.monotonic() + 0.1)
                wire.passing.clear()
            async with guard.run("run") as run:
                timeout.reschedule(time.monotonic() + 0.2)
                if when == "before the call":
                    wire.passing.clear()
                await run.step("pay", pay)

    async def resume(guard):
        async with guard.run("run") as run:
            return await run.step("pay", pay)

    with lameduck.Guard(wire.url) as guard:
        began = time.monotonic()
        with pytest.raises(TimeoutError):
            asyncio.run(work(guard))
        assert time.monotonic() - began < 8  # One try to connect would take ten.
        wire.passing.set()
        eventually(lambda: "lameduck-retry" not in [one.name for one in threading.enumerate()])
        assert (asyncio.run(resume(guard)), calls) == ("paid", [1])


@pytest.mark.parametrize("during", ["the commit", "the call"])
def test_one_ctrl_c_ends_a_run(wire, during):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    @lameduck.tool("crm")
    def pay():
        wire.passing.clear()
        interrupt() if during == "the call" else threading.Timer(0.05, interrupt).start()

    began, before = time.monotonic(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        guard = lameduck.Guard(wire.url)
        with pytest.raises(KeyboardInterrupt), guard, guard.run("run") as run:
            run.step("pay", pay)
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - began < 8


def test_a_silent_session_hands_on_the_lock_of_its_process(wire, open_store):
    store, other = open_store(wire.url), open_store(wire.direct)
    owner = store.new_owner()
    first = store.database._presence._holder
    wire.cut = (b"SELECT 1", "request, silently")

    def alive():
        return other.transact(Mode.READ, lambda tx: tx.alive(owner))

    while store.database._presence._holder == first:
        assert alive()
    store.close()
    eventually(lambda: not alive())


def test_a_run_that_was_claimed_unawares_is_given_up(wire, open_store, monkeypatch):
    def unreachable(*_):
        raise connecting.Silent

    monkeypatch.setattr(database, "RETRY_FOR", 0)
    with lameduck.Guard(wire.url) as guard:
        with monkeypatch.context() as patch, pytest.raises(lameduck.StoreError):
            patch.setattr(commits, "landed", unreachable)
            wire.cut = (b"footprint", "answer")
            guard.run("run").__enter__()
        other = lameduck.Guard(open_store(wire.direct))
        eventually(lambda: other.ready() == ["run"])
