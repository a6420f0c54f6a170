import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lameduck.core.steps import State
from lameduck.errors import StoreError
from lameduck.store.database import Mode
from lameduck.store.store import Job
from lameduck.store.transactions.loop_queue import queue_for
from tests.store.things import add_one, eventually, held, put


@pytest.mark.parametrize(
    "value",
    ["", "é'?$1\\%s😀", State.DONE, 0, -(2**63), 2**63 - 1, 0.5, b"", b"\0\xff" * 2**20, None],
    ids=lambda value: repr(value)[:12],
)
def test_a_value_comes_back_as_it_went_in(store, value):
    def echo(tx):
        return tx.one("SELECT ?, '?'", value)

    assert store.transact(Mode.READ, echo) == (value, "?")


def test_text_sorts_by_code_point(store):
    names = ["a", "B", "_", "é", "Z", "a b", "a-b", "ab", "😀", "ﬁ"]
    store.transact(Mode.WRITE, lambda tx: [put(tx, name) for name in names])
    rows = store.transact(Mode.READ, lambda tx: tx.all("SELECT name FROM things ORDER BY name"))
    assert [name for (name,) in rows] == sorted(names)


def test_a_cast_sum_is_a_whole_64_bit_number(store):
    store.transact(Mode.WRITE, lambda tx: [put(tx, name, 2**60) for name in "ab"])
    sql = "SELECT CAST(sum(n) AS INTEGER) FROM things"
    assert repr(store.transact(Mode.READ, lambda tx: tx.value(sql))) == repr(2**61)


def test_a_transaction_of_many_statements_commits_whole(store):
    store.transact(Mode.WRITE, lambda tx: [put(tx, f"{n:0200}") for n in range(10_000)])
    assert len(held(store)) == 10_000


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_body_that_raises_leaves_nothing(store, error):
    undone = []

    def body(tx):
        put(tx, "a")
        tx.on_rollback += [lambda: undone.append(1), lambda: undone.append(2)]
        raise error

    with pytest.raises(error):
        store.transact(Mode.SYNCED, body)
    store.transact(Mode.WRITE, put, "b")
    assert (held(store), undone) == ({"b": 0}, [2, 1])


@pytest.mark.parametrize("before", [1, 100])
def test_a_statement_that_fails_takes_those_before_it_along(store, before):
    with pytest.raises(StoreError):
        store.transact(Mode.WRITE, lambda tx: [put(tx, str(n % before)) for n in range(before + 1)])
    assert held(store) == {}


def test_an_error_names_the_store_and_quotes_no_row(store):
    store.transact(Mode.WRITE, put, "private")
    with pytest.raises(StoreError) as caught:
        store.transact(Mode.WRITE, lambda tx: (put(tx, "private"), add_one(tx, "other")))
    assert store.name in str(caught.value)
    assert "private" not in str(caught.value)
    store.transact(Mode.WRITE, add_one, "other")
    assert held(store) == {"private": 0, "other": 1}


def test_a_read_sees_one_moment(store, open_store, store_url):
    other = open_store(store_url)

    def body(tx):
        before = tx.all("SELECT * FROM things")
        other.transact(Mode.WRITE, put, "a")
        return before, tx.all("SELECT * FROM things")

    assert store.transact(Mode.READ, body) == ([], [])
    assert held(store) == {"a": 0}


def test_threads_that_wait_together_share_a_commit(store):
    seen, entered = set(), threading.Event()

    def first(tx):
        entered.set()
        eventually(lambda: len(store._connections._writes._waiting) == 8)

    store._connections._writes._patience = None
    with ThreadPoolExecutor(9) as pool:
        waiting = [pool.submit(store.transact, Mode.SYNCED, first)]
        entered.wait()
        waiting += [pool.submit(store.transact, Mode.SYNCED, seen.add) for _ in range(8)]
        for one in waiting:
            one.result()
    assert len(seen) == 1


def test_tasks_share_a_commit_and_a_cancelled_one_sees_it_through(store):
    seen = set()
    jobs = [Job(store, Mode.SYNCED, lambda tx, n: (seen.add(tx), put(tx, n)), (n,)) for n in "abc"]

    async def main():
        tasks = [asyncio.create_task(queue_for(store).run(job)) for job in jobs]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await asyncio.gather(*tasks)

    assert [bool(cancelled) for cancelled in asyncio.run(main())] == [True, False, False]
    assert (len(seen), sorted(held(store))) == (1, ["a", "b", "c"])


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_fails_fails_alone(store, seed):
    store.transact(Mode.WRITE, put, "taken")
    fates = random.Random(seed).choices(["ok", "raises", "violates"], [8, 1, seed % 2], k=60)
    memory = []

    def body(tx, number, fate):
        add_one(tx, "count")
        memory.append(number)
        tx.on_rollback.append(memory.pop)
        put(tx, "taken" if fate == "violates" else str(number))
        if fate == "raises":
            raise LookupError
        return number

    jobs = [Job(store, Mode.WRITE, body, pair) for pair in enumerate(fates)]
    store.run_all(jobs)
    errors = {"ok": type(None), "raises": LookupError, "violates": StoreError}
    assert [type(job.error) for job in jobs] == [errors[fate] for fate in fates]
    assert memory == [job.result for job in jobs if not job.error]
    assert held(store) == {"taken": 0, "count": len(memory)} | {str(n): 0 for n in memory}


def test_locks_taken_in_any_order_lose_no_count_and_never_deadlock(open_store, store_url, request):
    stores = [open_store(store_url) for _ in range(3)]

    def work(seed):
        chance = random.Random(seed)
        for _ in range(15):
            stores[seed % 3].transact(Mode.WRITE, add_one, *chance.sample("abc", 3))

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(work, range(9)))
    assert held(stores[0]) == dict.fromkeys("abc", 135)
    if store_url.startswith("postgres"):
        assert "deadlock" not in (request.getfixturevalue("postgres").folder / "log").read_text()


@pytest.mark.parametrize("raises", [False, True])
def test_a_wrong_presumption_has_no_effect(store, raises):
    store.transact(Mode.WRITE, put, "a", 5)

    def body(tx):
        (n,) = tx.presume((1,), "SELECT n FROM things WHERE name = ?", "a")
        if n == 1 and raises:
            raise LookupError
        put(tx, "copy", n)

    store.transact(Mode.WRITE, body)
    assert held(store) == {"a": 5, "copy": 5}


def test_a_wrong_presumption_is_not_returned_by_a_body_that_writes_nothing(store):
    store.transact(Mode.WRITE, put, "a", 5)
    assert store.transact(Mode.WRITE, lambda tx: tx.presume((1,), "SELECT n FROM things")) == (5,)


@pytest.mark.parametrize("reads", [False, True])
def test_a_presumed_absence_is_checked_though_nothing_is_inserted(store, reads):
    store.transact(Mode.WRITE, put, "a", 5)

    def body(tx):
        sql = "SELECT n FROM things WHERE name = ?"
        if tx.database.serial or not tx.database.presuming():
            return tx.value(sql, "a")
        tx.presume_absent("a", sql, "a")
        if reads:
            tx.presume((1,), sql, "a"), tx.now()
        return None

    assert store.transact(Mode.WRITE, body) == 5
