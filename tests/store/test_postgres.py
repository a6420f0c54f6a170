"""What is particular to Postgres: its URL, its locks, and a network between it and the store."""

import asyncio
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import lameduck
from lameduck.core.receipts import read
from lameduck.errors import StoreError
from lameduck.store import receipts
from lameduck.store.database import Mode
from lameduck.store.postgres import dialect
from lameduck.store.store import Job, Store
from lameduck.store.transactions.loop_queue import queue_for
from tests.store.things import add_one, eventually, held, put
from tests.store.wire import Wire


@pytest.fixture
def wire(postgres):
    made = Wire(postgres)
    yield made
    made.close()


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgresql://ada:hunter2@HOST/db", "cannot be reached"),
        (" postgres://ada:hunter2@HOST/db\n", "cannot be reached"),
        ("postgresql://HOST/db?password=hunter2&sslpassword=hunter2", "cannot be reached"),
        ("postgresql://ada:x@hunter2@HOST/db", "percent-encoded"),
        ("postgresql://ada:hunter2/x@HOST/db", "percent-encoded"),
        ("postgresql://ada:1/hunter2?x@HOST/db", "percent-encoded"),
        ("postgresql://ada:hunter2%zz@HOST/db", "percent-encoded"),
        ("postgresql://ada:hunter2@HOST/db?colour=red", "libpq's parameters"),
        ("postgresql://ada:hunter2@HOST/db?schema=a;b", "schema="),
        ("postgresql+psycopg://ada:hunter2@HOST/db", "postgresql:// URL"),
        ('"postgresql://ada:hunter2@HOST/db"', "postgresql:// URL"),
        ("host=127.0.0.1 password=hunter2", "postgresql:// URL"),
    ],
)
def test_no_error_shows_a_password(url, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dialect, "GRACE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match=says) as caught:
            Store(url.replace("HOST", f"127.0.0.1:{deaf.getsockname()[1]}"))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_stores_name_finds_it_again_and_holds_no_password(postgres_url, open_store):
    store = open_store(postgres_url.replace("postgres@", "postgres:hunter2@") + "&password=hunter2")
    assert store.name == postgres_url


def test_a_missing_driver_is_named():
    code = "import sys, lameduck; sys.modules['psycopg'] = None; lameduck.Guard('postgresql://')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'lameduck[postgres]'" in done.stderr.splitlines()[-1]


def test_it_keeps_to_its_own_schema_whatever_the_database_defaults_to(postgres, open_store):
    postgres.sql("CREATE DATABASE shop TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    postgres.sql("ALTER DATABASE shop SET default_transaction_isolation = 'serializable'")
    postgres.sql("ALTER DATABASE shop SET synchronous_commit = off")
    store = open_store(f"{postgres.url.rpartition('/')[0]}/shop")

    def look(tx):
        put(tx, "a"), put(tx, "B")
        return (
            tx.all("SELECT DISTINCT schemaname FROM pg_tables WHERE schemaname !~ '^(pg|info)'"),
            tx.all("SELECT name FROM things ORDER BY name"),
            tx.value("SELECT current_setting('transaction_isolation')"),
            tx.value("SELECT current_setting('synchronous_commit')"),
        )

    found = store.transact(Mode.SYNCED, look)
    assert found == ([("lameduck",)], [("B",), ("a",)], "read committed", "on")


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.sql("CREATE DATABASE old TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(StoreError, match="needs UTF8"):
        Store(f"{postgres.url.rpartition('/')[0]}/old")


def test_a_role_needs_no_more_than_its_schema(postgres, postgres_url, open_store):
    postgres.sql("CREATE ROLE modest LOGIN")
    url = postgres_url.replace("postgres@", "modest@")
    with pytest.raises(StoreError, match="Grant it the schema"):
        Store(url)
    postgres.sql(f"CREATE SCHEMA {url.partition('schema=')[2]} AUTHORIZATION modest")
    owner = open_store(url).new_owner()
    assert open_store(url).transact(Mode.READ, lambda tx: tx.alive(owner))


@pytest.mark.parametrize("driver", ["threads", "tasks"])
def test_a_transaction_that_waits_for_a_lock_holds_up_no_other(postgres_url, open_store, driver):
    ours, theirs = open_store(postgres_url), open_store(postgres_url)
    locked, waiting, release = threading.Event(), threading.Event(), threading.Event()

    def hog(tx):
        tx.lock("a", shared=True)
        tx.now()
        locked.set()
        assert release.wait(10)

    def stuck(tx):
        waiting.set()
        add_one(tx, "a")

    def free(tx):
        tx.lock("a", shared=True) if not waiting.is_set() else add_one(tx, "b")

    async def run(body):
        job = Job(ours, Mode.WRITE, body, ())
        await (queue_for(ours).run(job) if driver == "tasks" else asyncio.to_thread(ours.run, job))

    async def main():
        await run(free)
        first = asyncio.create_task(run(stuck))
        await asyncio.to_thread(waiting.wait)
        await run(free)
        assert held(ours) == {"b": 1}
        release.set()
        await first

    with ThreadPoolExecutor() as pool:
        hogging = pool.submit(theirs.transact, Mode.WRITE, hog)
        locked.wait()
        asyncio.run(main())
        hogging.result()
    assert held(ours) == {"a": 1, "b": 1}


def test_a_step_reads_no_more_rows_as_its_run_grows(postgres, postgres_url):
    tool, schema = lameduck.tool("crm")(lambda: None), postgres_url.partition("schema=")[2]
    with lameduck.Guard(postgres_url) as guard:
        # The plans that are kept from here on take the table for empty.
        postgres.sql(f"VACUUM ANALYZE {schema}.receipts")
        with guard.run("run") as run:
            for number in range(200):
                run.step(f"k{number}", tool)

    def counts():
        sql = "SELECT n_tup_ins, idx_tup_fetch + seq_tup_read FROM pg_stat_user_tables"
        return postgres.sql(f"{sql} WHERE relid = %s::regclass", f"{schema}.receipts")[0]

    eventually(lambda: counts()[0] > 400)
    assert counts()[1] < 200 * 10


def test_a_write_step_takes_two_round_trips(wire):
    tool = lameduck.tool("crm")(lambda: None)
    with lameduck.Guard(wire.url) as guard, guard.run("run") as run:
        run.step("first", tool)
        trips = []
        for number in range(20):
            before = wire.round_trips
            run.step(f"k{number}", tool)
            trips.append(wire.round_trips - before)
        assert trips.count(2) >= 17  # On a busy machine, a look in the background falls among them.


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_commit_that_got_no_answer_takes_effect_once(wire, open_store, lost):
    store, memory = open_store(wire.url), []

    def body(tx):
        memory.append(1)
        tx.on_rollback.append(memory.pop)
        tx.do("UPDATE things SET n = n + 1 WHERE name = ?", "counted")

    store.transact(Mode.SYNCED, put, "counted")
    wire.cut = (b"counted", lost)
    store.transact(Mode.SYNCED, body)
    assert wire.cut is None
    if lost == "request":
        wire.deliver_late()
    assert (held(store), memory) == ({"counted": 1}, [1])


@pytest.mark.parametrize("driver", ["sync", "async"])
@pytest.mark.parametrize("lost", ["request", "answer"])
@pytest.mark.parametrize("half", [b"step_intent_receipt", b"step_outcome_receipt"])
def test_a_step_whose_commit_got_no_answer_is_made_and_recorded_once(wire, half, lost, driver):
    calls = []
    tool = lameduck.tool("crm")(lambda name: calls.append(name))

    def work(guard):
        with guard.run("run") as run:
            run.step("a", tool, "a")
            wire.cut = (half, lost)
            run.step("b", tool, "b")

    async def work_async(guard):
        async with guard.run("run") as run:
            await run.step("a", tool, "a")
            wire.cut = (half, lost)
            await run.step("b", tool, "b")

    with lameduck.Guard(wire.url) as guard:
        work(guard) if driver == "sync" else asyncio.run(work_async(guard))
        assert wire.cut is None
        if lost == "request":
            wire.deliver_late()
        chain = guard._access.store.transact(Mode.READ, receipts.page, "run:run")
    kinds = [one.kind for one in chain if one.kind.startswith("step")]
    assert (calls, kinds) == (["a", "b"], ["step_intent_receipt", "step_outcome_receipt"] * 2)


def test_a_role_that_was_switched_to_can_end_its_lost_session(postgres, wire, open_store):
    postgres.sql("CREATE ROLE app; CREATE ROLE app_login LOGIN IN ROLE app")
    postgres.sql("GRANT CREATE ON DATABASE postgres TO app")
    store = open_store(wire.url.replace("postgres@", "app_login@") + "&options=-crole%3Dapp")
    wire.cut = (b"needle", "request")
    store.transact(Mode.SYNCED, put, "needle")
    assert (wire.cut, held(store)) == (None, {"needle": 0})


def test_a_run_that_seems_dead_presumes_nothing(postgres_url):
    def start():
        with lameduck.Guard(postgres_url) as other, other.run("run") as run:
            run.step("slow", lameduck.tool("crm", effect="idempotent")(slow))
        with lameduck.Operator(postgres_url) as operator:
            assert operator.prune(["run"], older_than=0).runs

    def slow():
        if work:
            work.pop()()

    work, guard = [start], lameduck.Guard(postgres_url)
    with guard, guard.run("run") as run:
        guard.close()
        run.step("first", lameduck.tool("crm")(int))
        run.step("slow", lameduck.tool("crm", effect="idempotent")(slow))
    with lameduck.Operator(postgres_url) as operator:
        assert not operator.verify().problems


def test_a_receipt_that_another_process_adds_is_built_upon(postgres_url, open_store):
    other = open_store(postgres_url)

    @lameduck.tool("crm")
    def interfere():
        other.transact(Mode.WRITE, receipts.append, "run:run", "note", 0, {})

    for name in ("between steps", "in a step"):
        with lameduck.Guard(postgres_url) as guard, guard.run("run") as run:
            run.step(f"{name} 1", lameduck.tool("crm")(int))
            if name == "between steps":
                interfere.function()
            run.step(f"{name} 2", interfere)
    chain = other.transact(Mode.READ, receipts.page, "run:run")
    assert [read(one.body).previous for one in chain] == ["", *(one.digest for one in chain[:-1])]
