"""What several processes see of one store, and of each other."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import Mode
from lameduck.store.store import Store
from tests.store.things import eventually, held

PRELUDE = """
import os, sys
from lameduck.store.database import Mode
from lameduck.store.store import Store
store = Store(sys.argv[1])
"""


@pytest.fixture
def spawn(store_url):
    started = []

    def start(code):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", PRELUDE + code, store_url], **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def alive(store, owner):
    return store.transact(Mode.READ, lambda tx: tx.alive(owner))


def at_once(count, action):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: (barrier.wait(), action())[1], range(count)))


def identity(url):
    store = Store(url)
    try:
        return store.transact(
            Mode.READ, lambda tx: (migrations.store_id(tx), migrations.version(tx))
        )
    finally:
        store.close()


def test_many_may_create_a_store_at_once(store_url):
    assert len(set(at_once(8, lambda: identity(store_url)))) == 1


def test_many_may_migrate_at_once_and_an_older_release_is_then_refused(store_url, tmp_path):
    name, version = identity(store_url)
    folder = tmp_path / "schema" / str(version + 1)
    folder.mkdir(parents=True)
    (folder / "more.sql").write_text("CREATE TABLE more (n INTEGER); -- Fails if it runs twice.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "_SCHEMA", folder.parent)
        patch.setattr(migrations, "VERSION", version + 1)
        assert set(at_once(8, lambda: identity(store_url))) == {(name, version + 1)}
    with pytest.raises(StoreError, match="newer Lameduck"):
        Store(store_url)


def test_looking_for_a_store_does_not_make_it(store_url):
    for _ in range(2):
        with pytest.raises(StoreError, match="There is no store"):
            Store(store_url, create=False)
    identity(store_url)
    Store(store_url, create=False).close()


def test_a_killed_owner_is_seen_at_once(store, spawn):
    process = spawn("print(store.new_owner(), flush=True); input()")
    owner = process.stdout.readline().strip()
    assert alive(store, owner)
    process.kill()
    process.wait()

    def take_over(tx):
        assert not tx.alive(owner)

    store.transact(Mode.WRITE, take_over)


def test_closing_a_store_ends_its_owners_and_it_can_be_used_again(store, open_store, store_url):
    other = open_store(store_url)
    first = other.new_owner()
    other.close()
    assert not alive(store, first)
    assert alive(store, other.new_owner())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_neither_keeps_nor_breaks_what_is_its_parents(store, spawn):
    process = spawn("""
def put(name):
    store.transact(Mode.SYNCED, lambda tx: tx.do("INSERT INTO things VALUES (?, 0)", name))
parent = store.new_owner()
if not os.fork():
    put("short-lived child")
    sys.exit()
os.wait()
put("parent")
if not os.fork():
    print(parent, store.new_owner(), flush=True)
sys.stdin.read()
""")
    parent, child = process.stdout.readline().split()
    assert sorted(held(store)) == ["parent", "short-lived child"]
    assert alive(store, parent)
    process.kill()
    process.wait()
    eventually(lambda: not alive(store, parent))
    assert alive(store, child)
    process.stdin.close()
    eventually(lambda: not alive(store, child))
