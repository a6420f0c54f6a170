"""The database goes away under processes that live on."""

import asyncio
import threading

import pytest

import lameduck
from lameduck.store import database, receipts, runs, steps
from lameduck.store.database import Mode
from lameduck.store.postgres import dialect, presence
from lameduck.store.transactions import batches
from tests.store.things import eventually


def look(guard, body, *args):
    return guard._access.store.transact(Mode.READ, body, *args)


def test_a_crash_loses_no_outcome_no_saved_state_and_no_count(server, new_guard):
    url, calls = server.new_store(), []

    def act(name):
        calls.append(name)
        return name

    write, read = lameduck.tool("crm")(act), lameduck.tool("search", effect="read")(act)
    guard = new_guard(url, limit=2)
    with guard.run("run") as run:
        run.save("cart", 7)
        server.restart(crash=True)
        run.step("first", read, "first")
        server.sql("SELECT pg_switch_wal()")  # A page of the log that fills up is written at once.
        run.step("a", write, "a")
        run.step("look", read, "look")
        server.restart(crash=True)
        schema = url.partition("schema=")[2]
        stored = server.sql(f"SELECT key, state FROM {schema}.steps WHERE key <> 'first'")
        assert stored == [("a", "started")], "the crash should have lost two outcomes"
        run.step("b", write, "b")
    spent = pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED")
    with spent, new_guard(url, limit=2).run("run") as run:
        replayed = [run.step("a", write, "a"), run.step("look", read, "look"), run.saved["cart"]]
        run.step("c", write, "c")
    assert (replayed, calls) == (["a", "look", 7], ["first", "a", "look", "b"])
    chain = look(guard, receipts.page, "run:run")
    assert [one.seq for one in chain] == list(range(1, len(chain) + 1))


def test_a_new_connection_before_a_crash_loses_no_outcome(server, new_guard):
    guard = new_guard(server.new_store())
    with guard.run("run") as run:
        run.step("a", lameduck.tool("crm")(lambda: 1))
        guard._access.store.database.pool.close()
        look(guard, runs.get, "run")
        server.restart(crash=True)
    assert look(guard, steps.get, "run:run", "a").state == "done"


def test_a_crash_before_a_busy_loop_reads_the_answer_loses_no_outcome(server, new_guard):
    guard = new_guard(server.new_store())

    def hold_the_loop():
        eventually(lambda: server.sql(f"SELECT state FROM {schema}.steps") == [("done",)])
        look(guard, runs.get, "run")
        server.restart(crash=True)
        look(guard, runs.get, "run")

    @lameduck.tool("crm")
    async def act():
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, hold_the_loop)  # Just after the outcome is sent.

    async def main():
        async with guard.run("run") as run:
            await run.step("a", act)

    schema = guard._access.store.database.address.schema
    asyncio.run(main())
    assert look(guard, steps.get, "run:run", "a").state == "done"


def test_an_intent_is_on_the_disk_before_its_call(server, new_guard):
    url = server.new_store()

    @lameduck.tool("crm")
    def count_intents(crash):
        if crash:
            server.restart(crash=True)
        return server.sql(f"SELECT count(*) FROM {url.partition('schema=')[2]}.steps")[0][0]

    with new_guard(url).run("run") as run:
        assert [run.step(f"k{n}", count_intents, n == 3) for n in range(4)] == [1, 2, 3, 4]


def test_an_owner_that_is_slow_to_come_back_keeps_its_run(server, new_guard, monkeypatch):
    monkeypatch.setattr(presence, "_PAUSE", 0.8)
    url = server.new_store()
    early = new_guard(url)
    with new_guard(url).run("run") as run:
        server.restart()
        for rival in (new_guard(url), early):
            with pytest.raises(lameduck.Refused, match="RUN_BUSY"), rival.run("run"):
                pass
        assert run.step("k", lameduck.tool("crm")(lambda: 1)) == 1


def test_an_owner_that_does_not_come_back_in_time_is_fenced(server, new_guard, monkeypatch):
    monkeypatch.setattr(presence, "_PAUSE", 60)
    monkeypatch.setattr(dialect, "GRACE", 0.1)
    url, calls = server.new_store(), []
    tool = lameduck.tool("crm")(lambda name: calls.append(name))
    with new_guard(url).run("run") as old:
        old.step("a", tool, "a")
        server.restart()
        with new_guard(url).run("run") as new:
            with pytest.raises(lameduck.Refused, match="another owner"):
                old.step("b", tool, "old")
            new.step("b", tool, "new")
    assert calls == ["a", "new"]


def test_the_answer_of_a_fenced_owner_is_kept_and_signed(server, new_guard, monkeypatch):
    monkeypatch.setattr(presence, "_PAUSE", 60)
    monkeypatch.setattr(dialect, "GRACE", 0.1)
    url = server.new_store()

    @lameduck.tool("crm")
    def outlast_the_run():
        server.restart()
        with pytest.raises(lameduck.Parked), new_guard(url).run("run"):
            pass
        return "late"

    with new_guard(url).run("run") as old:
        old.step("a", outlast_the_run)
    guard = new_guard(url)
    assert look(guard, receipts.head, "run:run").seq == look(guard, receipts.last, "run:run")[0]
    with guard.run("run") as run:
        assert run.step("a", outlast_the_run) == "late"


def test_a_step_waits_for_the_database(server, new_guard):
    back = threading.Timer(0.2, server.start)

    @lameduck.tool("crm")
    def pull_the_plug():
        server.stop(crash=True)
        back.start()
        return "kept"

    guard = new_guard(server.new_store())
    for _ in range(2):
        with guard.run("run") as run:
            assert run.step("k", pull_the_plug) == "kept"
    back.join()


def test_a_process_may_start_during_a_restart(server, new_guard):
    server.stop()
    back = threading.Timer(0.1, server.start)
    back.start()
    try:
        assert new_guard(server.new_store()).ready() == []
    finally:
        back.join()


def test_a_run_that_was_left_in_a_long_outage_is_given_up_after_it(server, new_guard, monkeypatch):
    for module in (batches, database):
        monkeypatch.setattr(module, "RETRY_FOR", 0.05)
    url, calls = server.new_store(), []
    tool, guard = lameduck.tool("crm")(lambda name: calls.append(name)), new_guard(url)
    try:
        with pytest.raises(lameduck.StoreError, match="cannot be reached"), guard.run("run") as run:
            run.step("a", tool, "a")
            server.stop()
            run.step("b", tool, "b")
    finally:
        server.start()
    monkeypatch.undo()
    other = new_guard(url)
    eventually(lambda: look(other, runs.get, "run").owner is None)
    with other.run("run") as run:
        run.step("a", tool, "a"), run.step("b", tool, "b")
    with guard.run("next") as run:
        run.step("c", tool, "c")
    assert calls == ["a", "b", "c"]
