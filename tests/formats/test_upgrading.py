"""Taking a store of format 1 to today's format."""

import hashlib
import shutil
import signal
import sqlite3
import subprocess
import sys
from itertools import count

import pytest

import lameduck
from lameduck.store import migrations, sqlite
from lameduck.store.store import Store
from tests.faults.conftest import assert_intact
from tests.faults.killing import at_every_boundary, needs_fork
from tests.formats import make, stores

FIRST = stores.HERE / "1"

# For each number that it reads, a child opens the store and is killed after so many statements.
OPENER = """
import os, signal, sys
from pathlib import Path
from lameduck.store import migrations
from lameduck.store.store import Store

migrations._SCHEMA, migrate = Path(sys.argv[2]), migrations.migrate

def counting(tx):
    do = tx.do
    def do_and_count(*statement):
        global left
        do(*statement)
        tx.value("SELECT 1")  # Postgres has now run it.
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
    tx.do = do_and_count
    migrate(tx)

migrations.migrate = counting
print(flush=True)
for line in sys.stdin:
    left = int(line)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    else:
        Store(sys.argv[1]).close()
        os._exit(0)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path):
    return stores.copy(FIRST, request.param, request, tmp_path)


@pytest.fixture
def opener(old, tmp_path):
    """Starts processes whose upgrade has some more statements, which fail if they run twice."""
    if not hasattr(signal, "SIGKILL"):
        pytest.skip("needs fork")
    folder = shutil.copytree(migrations._SCHEMA, tmp_path / "schema")
    more = "CREATE TABLE more (n INTEGER); INSERT INTO more (n) VALUES (1);"
    (folder / "2" / "99_more.sql").write_text(more)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    started = []

    def start():
        started.append(subprocess.Popen([sys.executable, "-c", OPENER, old, folder], **pipes))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.communicate()


def assert_upgraded_whole(store, before):
    meta = dict(before["meta"]) | {"version": str(migrations.VERSION)}
    after = stores.rows(store)
    assert {table: after[table] for table in before} == before | {"meta": set(meta.items())}


def test_every_row_is_kept_and_the_schema_is_that_of_a_new_store(old, request, tmp_path):
    before = stores.rows(old)
    new = str(tmp_path / "new.db")
    if stores.on_postgres(old):
        new = stores.new_database(request.getfixturevalue("postgres"))
    for store in (old, new):
        Store(store).close()
    assert_upgraded_whole(old, before)
    assert stores.schema(old) == stores.schema(new)


def test_a_running_process_of_the_first_release_finds_its_tables_unchanged(old):
    """It reads and writes rows by position. Put a new column into a table of its own."""
    before = stores.schema(old)
    Store(old).close()
    names = {name for name, _ in before}
    assert {part for part in stores.schema(old) if part[0] in names} == before


def test_a_process_killed_at_any_statement_leaves_a_store_that_upgrades(old, opener):
    before, process = (stores.schema(old), stores.rows(old)), opener()
    for statements in count(1):
        print(statements, file=process.stdin)
        if (code := int(process.stdout.readline())) == 0:
            break
        assert code == -signal.SIGKILL
        assert (stores.schema(old), stores.rows(old)) == before
    assert statements > 3
    assert_upgraded_whole(old, before[1])


@needs_fork
def test_a_process_killed_around_the_commit_leaves_either_format_whole(old):
    before, schema = stores.rows(old), stores.schema(old)

    def case(number):
        yield lambda: Store(old)
        if number == 0:
            assert (stores.schema(old), stores.rows(old)) == (schema, before)
        else:
            assert_upgraded_whole(old, before)

    at_every_boundary(case, commits=1)
    assert_intact(old)


def test_several_processes_may_upgrade_at_once(old, opener):
    before, processes = stores.rows(old), [opener() for _ in range(4)]
    for process in processes:
        print(0, file=process.stdin)
    assert [int(process.stdout.readline()) for process in processes] == [0] * 4
    assert_upgraded_whole(old, before)
    assert stores.rows(old)["more"] == {(1,)}


def test_a_store_that_cannot_be_written_says_that_it_needs_an_upgrade(old, monkeypatch):
    def read_only(path, wait):
        """As a file's permissions would make it, for any user but root."""
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", isolation_level=None, uri=True)

    before = stores.rows(old)
    with stores.connect(old) as connection:
        if stores.on_postgres(old):
            name = connection.info.dbname
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        else:
            connection.execute("PRAGMA journal_mode = WAL")
            monkeypatch.setattr(sqlite, "connect", read_only)
    says = "(cannot be written|is read-only).* upgraded from format 1 .* open a copy"
    with pytest.raises(lameduck.StoreError, match=says):
        lameduck.Operator(old)
    assert stores.rows(old) == before


def test_a_format_that_was_written_is_not_written_again(tmp_path, monkeypatch):
    (tmp_path / "store.sqlite").write_text("released")
    monkeypatch.setattr(make, "TARGET", tmp_path)
    with pytest.raises(SystemExit, match="written already"):
        make.main()
    assert (tmp_path / "store.sqlite").read_text() == "released"


def test_format_1_is_as_it_was_released():
    files = [*sorted((migrations._SCHEMA / "1").iterdir()), *sorted(FIRST.iterdir())]
    content = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "d34604bbda9ac3cc"
