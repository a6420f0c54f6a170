"""A store that is full, locked or cut short. No write goes unrecorded, and none is repeated."""

import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from itertools import count

import pytest

import lameduck
from lameduck.store import sqlite
from lameduck.store.transactions import batches, connections
from tests.faults.conftest import assert_intact
from tests.faults.killing import killed_at, needs_fork
from tests.faults.service import Service
from tests.store.things import eventually


def program(store, service, name="run"):
    with lameduck.Guard(store) as guard, guard.run(name, {"crm": 3}) as run, run.together():
        return {key: run.step(key, service.write, key) for key in "abc"}


def carry_on(store, service):
    try:
        program(store, service)
    except lameduck.Parked as parked:
        service.check(parked.handoff)
        with lameduck.Guard(store) as guard:
            service.settle(guard, "run", parked.handoff.unknown[0].key)
    assert program(store, service) == service.standing
    assert service.made == {"a": 1, "b": 1, "c": 1}
    assert_intact(store)


@needs_fork
def test_a_disk_that_fills_at_any_moment_loses_nothing_and_repeats_nothing(tmp_path):
    import resource

    lameduck.Guard(tmp_path / "new.db").close()
    reached = set()
    for number in count():
        store = shutil.copy(tmp_path / "new.db", tmp_path / f"{number}.db")
        service, ended = Service(tmp_path / f"{number}.log"), tmp_path / f"{number}.ended"

        def work(store=store, service=service, ended=ended, room=number * 12_000 + 1000):
            sys.dont_write_bytecode = True  # Bytecode that is cut short would break imports.
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            try:
                program(store, service)
                ended.touch()
            except lameduck.StoreError as error:
                assert "full" in str(error) and "\n" not in str(error)

        assert not killed_at(-1, work)
        reached.add(len(service.standing))
        carry_on(store, service)
        if ended.exists():
            break
    assert reached == {0, 1, 2, 3}


@pytest.fixture
def locker(path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.05)
    monkeypatch.setattr(connections, "RETRY_EVERY", 0.02)
    lameduck.Guard(path).close()
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        yield other


def test_no_write_goes_out_while_the_store_is_locked(path, service, locker):
    with lameduck.Guard(path) as guard, guard.run("run") as run:
        locker.execute("BEGIN IMMEDIATE")
        with pytest.raises(lameduck.StoreError, match="locked by another process"):
            run.step("a", service.write, "a")
        assert not service.lines
        locker.rollback()
    carry_on(path, service)


def test_a_lock_that_outlasts_a_run_is_followed_by_its_outcome_and_its_release(
    path, service, locker
):
    def make(name):
        locker.execute("BEGIN IMMEDIATE")
        return service.make(name)

    with lameduck.Guard(path) as guard:
        with pytest.raises(lameduck.StoreError, match="locked"), guard.run("run") as run:
            run.step("a", lameduck.tool("crm")(make), "a")
        locker.rollback()
        left = "SELECT runs.owner, steps.state FROM runs, steps"
        eventually(lambda: locker.execute(left).fetchall() == [(None, "done")])
        with guard.run("run") as run:
            assert run.step("a", lameduck.tool("crm")(make), "a") == "a#0"
    assert_intact(path)


def test_a_store_cut_short_anywhere_repeats_nothing(path, service, tmp_path):
    results = program(path, service)
    whole = path.read_bytes()
    for size in (0, 1, 16, 100, 4095, *range(4096, len(whole), 6144), len(whole) - 1):
        path.write_bytes(whole[:size])
        try:
            assert program(path, service) == results
        except lameduck.StoreError as error:
            assert "corrupt" in str(error) or "emptied" in str(error)
        assert len(service.lines) == 3, f"cut to {size} bytes"
        for left in tmp_path.glob("store.db-[ws][ah][lm]"):
            left.unlink()


def test_an_emptied_store_is_refused_until_it_is_deleted(path, service):
    program(path, service)
    path.write_bytes(b"")
    for opener in (lameduck.Guard, lameduck.Lifecycle, lameduck.Guard):
        with pytest.raises(lameduck.StoreError, match=r"was emptied.* delete"):
            opener(path)
    path.unlink()
    lameduck.Guard(path).close()


def test_an_empty_file_that_never_was_a_store_becomes_one(path, service):
    path.touch()
    assert program(path, service) == service.standing


@needs_fork
def test_a_young_store_that_lost_its_log_is_not_taken_for_a_new_one(path, service):
    assert killed_at(8, lambda: program(path, service))
    assert service.lines
    path.with_name("store.db-wal").unlink()
    with pytest.raises(lameduck.StoreError, match="emptied"):
        program(path, service)


@pytest.mark.parametrize("emptying", ["DROP SCHEMA {0} CASCADE", "TRUNCATE {0}.meta, {0}.runs"])
def test_a_postgres_store_emptied_in_mid_run_stops_it(
    postgres, postgres_url, service, emptying, monkeypatch
):
    monkeypatch.setattr(batches, "RETRY_FOR", 0.5)
    with lameduck.Guard(postgres_url) as guard, suppress(lameduck.StoreError):
        with guard.run("run") as run:
            run.step("a", service.write, "a")
            postgres.sql(emptying.format(postgres_url.rpartition("=")[2]))
            with pytest.raises(lameduck.LameduckError):
                run.step("b", service.write, "b")
        with pytest.raises(lameduck.StoreError), guard.run("run") as run:
            run.step("a", service.write, "a")
    assert list(service.standing) == ["a"]


def test_a_group_that_goes_on_past_a_locked_store_is_not_taken_for_whole(path, service, locker):
    guard = lameduck.Guard(path)
    with guard, pytest.raises(lameduck.StoreError), guard.run("run") as run, run.together():
        run.step("a", service.write, "a")
        locker.execute("BEGIN IMMEDIATE")
        with suppress(lameduck.StoreError):
            run.step("b", service.write, "b")
        locker.rollback()
    assert guard.handoff("run").half_done_groups == ["a"]
    carry_on(path, service)


def test_a_result_outlasts_one_long_wait_for_the_lock(path, service, locker, monkeypatch):
    def make(name):
        locker.execute("BEGIN IMMEDIATE")
        return service.make(name)

    def explain(self, error):
        locker.rollback()
        return "is locked"

    monkeypatch.setattr(sqlite.Sqlite, "explain", explain)
    for _ in range(2):
        with lameduck.Guard(path) as guard, guard.run("run") as run:
            assert run.step("a", lameduck.tool("crm")(make), "a") == "a#0"
