import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.shell import spawn

COMMANDS = [
    "status",
    "runs",
    "show r",
    "handoff r",
    "resolve r ada --happened",
    "retire crm.write --deadline now",
    "revoke crm.write",
    "restore crm.write",
    "verify",
    "prune",
]


def newer(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE meta SET value = '999' WHERE name = 'version'")


def foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE orders (id)")


def folder(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "newer Lameduck"),
        (foreign, "another program's database"),
        (folder, "is a folder"),
        (Path.unlink, "There is no store at"),
        (lambda path: path.write_text("not a database\n" * 100), "not a Lameduck store"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192]), "corrupt"),
    ],
)
def test_a_store_that_cannot_be_used_gets_one_line_with_the_cause(local, spoil, cause):
    local.finish("r")
    local.close()
    path = Path(local.store)
    spoil(path)
    before = path.is_file() and path.read_bytes()
    for command in COMMANDS:
        (line,) = local(*command.split(), "--store", local.store, code=2).stderr.splitlines()
        assert cause in line
        assert local.store in line
    assert (path.is_file() and path.read_bytes()) == before


def test_before_the_first_run_no_command_makes_a_store_without_new(local, tmp_path):
    assert "lameduck demo" in local("status").stdout
    assert local.json("status")["runs"] == {}
    assert local.json("runs") == {"runs": [], "next": None}
    assert local.json("prune")["runs"] == 0
    assert "add --new" in local.error("revoke", "crm.write")
    assert list(tmp_path.iterdir()) == []
    local("retire", "crm.write", "--deadline", "+1d", "--new")
    assert local.json("status")["capabilities"][0]["condition"] == "ending"


@pytest.mark.skipif(sys.platform == "win32" or os.getuid() == 0, reason="needs file modes to bind")
def test_an_unwritable_store_is_named_and_can_still_be_read(local):
    local.park("r")
    local.close()
    os.chmod(local.store, 0o400)
    assert "cannot be written" in local.error("revoke", "crm.write")
    assert "QUOTA_EXHAUSTED" in local("handoff", "r").stdout
    local("verify")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_is_named_and_loses_nothing(local):
    import resource

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    local.finish("r")
    uncached = {"PYTHONDONTWRITEBYTECODE": "1"}  # Bytecode that is cut short would break imports.
    done = spawn("revoke", "crm.write", "--store", local.store, env=uncached, preexec_fn=fill)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "full" in line) == (2, True)
    assert local.json("status")["capabilities"] == []
    local("verify")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--deadline 2030-06-30T12:00", "'2030-06-30T12:00' has no time zone"),
        ("--deadline tomorrow", "'tomorrow' is not a time"),
        ("--deadline +2years", "is not a duration"),
        ("--deadline +1h --cutoff +2h", "is after the deadline"),
        ("--deadline +1h --successor crm.write", "its own successor"),
        ("", "--deadline"),
    ],
)
def test_a_wrong_schedule_is_refused_by_name(local, options, cause):
    local.finish("r")
    assert cause in local.error("retire", "crm.write", *options.split())
    assert local.json("status")["capabilities"] == []


def test_wrong_names_and_ages_are_refused(local):
    local.finish("r")
    for command in ("show", "handoff", "prune"):
        assert "no run 'x'" in local.error(command, "x")
        assert "is empty" in local.error(command, "")
    assert "longer than" in local.error("revoke", "x" * 600, "--new")
    for age in ("30", "-1d", "", "a week"):
        assert "--older-than is not a duration" in local.error("prune", "--older-than", age)
    assert "Did you mean 'status'?" in local.error("stauts")
    assert local.states() == {"r": "finished"}


def test_a_terminal_that_lacks_a_character_still_gets_the_table(local):
    local.finish("注文")
    done = spawn("runs", "--store", local.store, env={"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "finished" in done.stdout


def test_each_command_has_examples_in_its_help(local):
    for command in COMMANDS:
        name = command.split()[0]
        assert f"\n  lameduck {name}" in local(name, "--help").stdout
        assert f"\n  {name} " in local("--help").stdout


def test_status_loads_no_slow_library(local):
    local.park("r")
    done = spawn("status", "--store", local.store, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("| ")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"rich", "cryptography", "asyncio", "aiohttp", "jsonschema_rs", "psycopg"}
