"""Guards, operators and lifecycles of one process, on one store."""

import gc
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

import lameduck
from lameduck.store.database import Mode
from lameduck.store.store import Store

echo = lameduck.tool("crm")(lambda value: value)


def step(guard, value, name="run"):
    with guard.run(name) as run:
        return run.step(f"k{value}", echo, value)


def seems_alive(url, name):
    """To another process."""

    def look(tx):
        return tx.alive(tx.value("SELECT owner FROM runs WHERE id = ?", name))

    with closing(Store(url)) as store:
        return store.transact(Mode.READ, look)


def test_any_number_of_tenants_need_two_connections(postgres, postgres_url):
    url = f"{postgres_url}&application_name=tenants"
    with ExitStack() as stack:
        stack.enter_context(lameduck.Lifecycle(url))
        stack.enter_context(lameduck.Operator(url))
        for number in range(20):
            guard = stack.enter_context(lameduck.Guard(url, caller=f"tenant{number}"))
            step(guard, number, f"run{number}")
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tenants'"
        assert postgres.sql(sql) == [(2,)]


def test_closing_or_dropping_one_leaves_the_others_runs_alone(store_url):
    with lameduck.Guard(store_url) as guard, guard.run("long") as run:
        with lameduck.Guard(store_url) as other:
            step(other, 1)
        other.close()
        lameduck.Operator(store_url).close()
        step(lameduck.Guard(store_url), 1)
        gc.collect()
        assert seems_alive(store_url, "long")
        with pytest.raises(lameduck.Refused, match="live owner"):
            step(other, 1, "long")
        assert run.step("k", echo, 2) == 2
    other.close()


def test_a_guard_that_is_used_after_its_close_counts_again(store_url):
    first, second = lameduck.Guard(store_url), lameduck.Guard(store_url)
    first.close()
    with first, first.run("run"):
        second.close()
        assert seems_alive(store_url, "run")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_childs_guards_take_nothing_from_its_parent(store_url):
    with lameduck.Guard(store_url) as guard, guard.run("parent") as run:
        if not (child := os.fork()):
            try:
                with lameduck.Guard(store_url) as own:
                    step(own, 1, "child")
                    with pytest.raises(lameduck.Refused, match="live owner"):
                        step(own, 1, "parent")
                guard.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert seems_alive(store_url, "parent")
        assert run.step("k", echo, 2) == 2


FORK_IN_AN_IMPORT = """
import os, signal, sys, threading, time
import lameduck

class SlowDisk:
    def find_spec(self, name, *_):
        if name == "jsonschema_rs.jsonschema_rs":
            importing.set()
            time.sleep(0.3)

def work(name):
    with guard.run(name) as run:
        run.step("k", lameduck.tool("crm")(len), "x" * 5000)

guard, importing = lameduck.Guard(sys.argv[1]), threading.Event()
sys.meta_path.insert(0, SlowDisk())
threading.Thread(target=work, args=["thread"]).start()
assert importing.wait(60)
if not (child := os.fork()):
    signal.alarm(30)
    work("child")
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_does_not_wait_for_an_import_that_a_step_of_its_parent_was_making(tmp_path):
    command = [sys.executable, "-c", FORK_IN_AN_IMPORT, tmp_path / "store.db"]
    assert subprocess.check_output(command, text=True) == "0\n"


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
@pytest.mark.parametrize("deleted", ["file", "folder"])
@pytest.mark.parametrize("connected", [True, False])
def test_a_store_that_is_deleted_and_made_again_is_a_new_one(tmp_path, deleted, connected):
    path, calls = tmp_path / "state" / "store.db", []
    note = lameduck.tool("crm")(lambda: calls.append(1))
    old = lameduck.Guard(path)
    with old.run("run") as run:
        run.step("k", note)
    if not connected:  # As after a fork.
        old._access.store.database.close()
    path.unlink() if deleted == "file" else shutil.rmtree(path.parent)
    for _ in range(2):
        with lameduck.Guard(path) as new, new.run("run") as run:
            run.step("k", note)
            old.close()
            assert seems_alive(path, "run")
    assert len(calls) == 2


def test_a_schema_that_is_dropped_and_made_again_is_a_new_store(postgres, postgres_url):
    with lameduck.Guard(postgres_url) as old:
        step(old, 1)
        postgres.sql(f"DROP SCHEMA {postgres_url.partition('schema=')[2]} CASCADE")
        with lameduck.Guard(postgres_url) as new, new.run("run") as run:
            assert run.step("k1", echo, 2) == 2


ENDS_IN_MID_STATEMENT = """
import sys, threading, time
from lameduck.store.database import Mode
from lameduck.store.store import Store

def endless(tx):
    begun.set()
    tx.value("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")

store, begun = Store(sys.argv[1]), threading.Event()
threading.Thread(target=store.transact, args=(Mode.READ, endless), daemon=True).start()
begun.wait()
time.sleep(0.1)
"""


def test_a_program_ends_quietly_while_a_daemon_thread_uses_the_store(tmp_path):
    command = [sys.executable, "-c", ENDS_IN_MID_STATEMENT, tmp_path / "store.db"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")
