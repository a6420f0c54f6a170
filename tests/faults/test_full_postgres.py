"""Postgres's disk fills. No write goes unrecorded, none is repeated, and the work goes on later."""

import os
import time
from itertools import count

import psycopg
import pytest

import lameduck
from lameduck import Operator
from lameduck.store import database
from lameduck.store.transactions import batches, connections
from tests import cluster
from tests.faults.conftest import assert_intact
from tests.faults.service import Service
from tests.faults.small_disk import SmallDisk
from tests.formats import stores
from tests.store.things import eventually
from tests.support import require

PAGE = 8192


@pytest.fixture(scope="module")
def postgres():
    """Its WAL has spare segments, so the tables are the first to find the disk full."""
    require(cluster.programs(), "PostgreSQL")
    with SmallDisk(autovacuum="off", min_wal_size="16MB") as server:
        for _ in range(12):
            server.sql("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
        server.sql("CHECKPOINT")
        yield server


@pytest.fixture(autouse=True)
def _room_afterwards(postgres, monkeypatch):
    monkeypatch.setattr(connections, "RETRY_EVERY", 0.02)
    yield
    postgres.free()


def bulky(service):
    """A tool whose result needs new pages. It has no verify: only this process knows it."""
    return lameduck.tool("crm")(lambda name: [service.make(name), os.urandom(PAGE).hex()])


def assert_says_full(error):
    assert "is on a full disk. Free some space" in str(error) and "\n" not in str(error)


def finish(guard, operator, run):
    """Passes alone do it. A run that could not be left is parked in the background first."""
    give_up = time.monotonic() + 20
    while operator.run(run).state != "finished":
        assert time.monotonic() < give_up, operator.run(run)
        guard.resume()
        time.sleep(0.01)


def test_a_disk_that_fills_at_any_moment_loses_nothing_and_repeats_nothing(postgres, tmp_path):
    store, reached = postgres.new_store(), set()
    with lameduck.Guard(store) as guard, Operator(store) as operator:

        @guard.job(needs={"crm": 3})
        def job(run):
            with run.together():
                return {key: run.step(key, bulky(service), key)[0] for key in "abc"}

        def has_every_result():
            return not any(step.error for step in operator.steps(run).items)

        for number in count():
            service, run = Service(tmp_path / f"{number}.log"), f"run-{number}"
            postgres.fill(leaving=number * PAGE)
            try:
                job(run)
                if has_every_result():
                    break
            except lameduck.StoreError as error:
                assert_says_full(error)
            finally:
                postgres.free()
                reached.add(len(service.standing))
            if run not in [one.id for one in operator.runs().items]:
                assert not service.lines
                job(run)
            finish(guard, operator, run)
            assert service.made == {"a": 1, "b": 1, "c": 1}
            eventually(has_every_result)
            assert job(run) == service.standing
    # It filled before the first write and between two. Which two depends on how the tables grow.
    assert 0 in reached and reached & {1, 2}
    assert_intact(store)


def test_a_store_that_had_no_room_to_be_made_is_made_later(postgres, service):
    store = postgres.new_store()
    postgres.fill(leaving=20 * PAGE)
    with pytest.raises(lameduck.StoreError) as raised:
        lameduck.Guard(store)
    assert_says_full(raised.value)
    postgres.free()
    with lameduck.Guard(store) as guard, guard.run("run") as run:
        assert run.step("a", service.write, "a") == service.standing["a"]
    assert_intact(store)


def test_an_upgrade_that_has_no_room_leaves_format_1_as_it_was(postgres, request):
    old = stores.copy(stores.HERE / "1", "postgres", request, None)
    before = stores.schema(old), stores.rows(old)
    postgres.fill(leaving=8 * PAGE)
    with pytest.raises(lameduck.StoreError) as raised:
        lameduck.Guard(old)
    assert_says_full(raised.value)
    postgres.free()
    assert (stores.schema(old), stores.rows(old)) == before
    assert_intact(old)


def test_a_full_wal_stops_the_server_and_the_job_goes_on_once_it_is_back(
    postgres, service, monkeypatch
):
    """Postgres cannot refuse a write to its WAL, so it crashes."""
    store = postgres.new_store()

    def fill_the_wal(name):
        thing = service.make(name)
        postgres.fill()
        with pytest.raises(psycopg.Error):
            postgres.sql("SELECT pg_logical_emit_message(true, '', repeat('x', 60000000))")
        eventually(lambda: not (postgres.data / "postmaster.pid").exists())
        return thing

    with lameduck.Guard(store) as guard, Operator(store) as operator:

        @guard.job
        def job(run):
            run.step("a", service.write, "a")
            run.step("b", lameduck.tool("crm")(fill_the_wal), "b")
            run.step("c", service.write, "c")

        with (
            monkeypatch.context() as patch,
            pytest.raises(lameduck.StoreError, match="cannot be reached"),
        ):
            for module in (batches, database):
                patch.setattr(module, "RETRY_FOR", 0.1)
            job("run")
        assert "c" not in service.standing
        postgres.free()
        postgres.start()
        finish(guard, operator, "run")
    assert service.made == {"a": 1, "b": 1, "c": 1}
    assert_intact(store)
