"""A SQLite store whose files other code of the same process opens, as a backup or a search does."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import lameduck
from lameduck.store import sqlite
from lameduck.store.database import Mode
from tests.store.things import held, put
from tests.support import require

pytestmark = pytest.mark.skipif(os.name == "nt", reason="its locks belong to a handle")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "store.db"


def read_every_file(path):
    for file in path.parent.rglob("*"):
        if file.is_file():
            file.read_bytes()


def elsewhere(path, sql):
    """What plain SQLite in another process says."""
    code = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
try:
    print(connection.execute(sys.argv[2]).fetchall())
except sqlite3.Error as error:
    print(error)
connection.close()
"""
    return subprocess.check_output([sys.executable, "-Sc", code, path, sql], text=True).strip()


def test_no_commit_is_lost_when_another_process_comes_and_goes(path, open_store):
    store = open_store(path)
    for number in range(1, 4):
        read_every_file(path)
        store.transact(Mode.SYNCED, put, str(number))
        assert elsewhere(path, "SELECT count(*) FROM things") == f"[({number},)]"


def test_the_logs_index_is_not_emptied_under_a_connection(path, open_store):
    open_store(path)
    index = path.with_name("store.db-shm")
    with index.open("ab") as file:
        file.write(b"still here")
    elsewhere(path, "SELECT count(*) FROM things")
    assert index.read_bytes().endswith(b"still here")


def test_an_owner_stays_alive_to_this_release_and_to_the_first(path, open_store):
    store, other = open_store(path), open_store(path)
    owner = store.new_owner()
    read_every_file(path)
    assert other.transact(Mode.READ, lambda tx: tx.alive(owner))
    file = f"{path}-owners/{owner.partition(':')[0]}"
    assert elsewhere(file, "PRAGMA user_version") == "database is locked"


def test_no_other_writer_gets_into_a_transaction(path, open_store):
    code = """
import sys, lameduck.store.sqlite, lameduck.store.store as s
lameduck.store.sqlite.LOCK_WAIT = 0.05
s.Store(sys.argv[1]).transact(s.Mode.WRITE, lambda tx: tx.do("INSERT INTO things VALUES ('b', 0)"))
"""

    def body(tx):
        put(tx, "a")
        read_every_file(path)
        return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)

    store = open_store(path)
    assert "locked by another process" in store.transact(Mode.WRITE, body).stderr
    assert held(store) == {"a": 0}


def test_no_checkpoint_changes_what_a_read_sees(path, open_store):
    def body(tx):
        tx.value("SELECT count(*) FROM meta")
        read_every_file(path)
        elsewhere(path, "INSERT INTO things VALUES ('late', 0)")
        elsewhere(path, "PRAGMA wal_checkpoint")
        return tx.all("SELECT * FROM things")

    store = open_store(path)
    store.close()  # So that no page is in memory.
    assert store.transact(Mode.READ, body) == []
    assert held(store) == {"late": 0}


def test_the_last_to_close_folds_the_log_in_and_keeps_no_file_open(path, open_store):
    import psutil

    for store in [open_store(path), open_store(path)]:
        store.new_owner()
        store.close()
    assert sorted(file.name for file in path.parent.iterdir()) == ["store.db", "store.db-owners"]
    assert not [file for file in psutil.Process().open_files() if str(path) in file.path]


def test_closing_leaves_the_programs_own_connection_its_locks(path, open_store):
    store = open_store(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.execute("BEGIN IMMEDIATE")
        store.close()
        assert elsewhere(path, "BEGIN IMMEDIATE") == "database is locked"


def test_a_checkpoint_is_made_only_in_a_writers_turn(path, tmp_path):
    """SQLite's WAL-reset bug needs a commit to come during another connection's checkpoint."""
    require(shutil.which("strace"), "strace")
    code = """
import sys, lameduck.store.store as s
store = s.Store(sys.argv[1])
for number in range(12):
    sql = "INSERT INTO meta VALUES (?, hex(zeroblob(500000)))"
    store.transact(s.Mode.WRITE, lambda tx: tx.do(sql, str(number)))
store.erase()
"""
    trace = ["strace", "-o", tmp_path / "calls", "-e", "trace=flock,fcntl"]
    subprocess.run([*trace, sys.executable, "-c", code, path], check=True)
    our_turn, checkpoints = False, []
    for call in (tmp_path / "calls").read_text().splitlines():
        if call.startswith("flock"):
            our_turn = "LOCK_EX" in call
        elif re.search("F_WRLCK.*l_start=123, l_len=1}", call):
            checkpoints.append(our_turn)
    assert len(checkpoints) >= 2 and all(checkpoints)


def test_a_frozen_writer_holds_up_neither_opening_nor_reading(path, open_store, monkeypatch):
    store = open_store(path)
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.05)

    def look(_):
        with lameduck.Guard(path) as guard:
            return guard.ready()

    assert store.transact(Mode.WRITE, look) == []


def test_what_root_makes_beside_a_store_is_the_stores_owners(path, open_store):
    if os.geteuid():
        pytest.skip("needs root")
    path.parent.mkdir()
    path.write_bytes(b"")
    os.chown(path, 65534, 65533)
    store = open_store(path)
    path.chmod(0o660)
    token = store.new_owner().partition(":")[0]
    folder = path.with_name("store.db-owners")
    assert {(one.stat().st_uid, one.stat().st_gid) for one in [folder, *folder.iterdir()]} == {
        (65534, 65533)
    }
    assert (folder / token).stat().st_mode & 0o777 == 0o660
