"""The long commands count up on a terminal, and keep quiet in a pipe."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

import lameduck
from tests.cli.shell import create

pty = pytest.importorskip("pty")

# The command is held after its work until its count has been read, however slow the machine.
HELD = """
import sys
from contextlib import contextmanager
from lameduck.cli import main, progress

line, progress._EVERY = progress.progress_line, 0.01

@contextmanager
def held(**options):
    with line(**options) as show:
        yield show
        sys.stdin.read()

progress.progress_line = held
main()
"""
COUNTS = {
    "verify": b"\rRead ",
    "prune --older-than 0s": b"\rSo far 1 run",
    "drafts export enquiry@1": b"\rExported 1 (",
}


@pytest.fixture
def command(local):
    with lameduck.Guard(local.store) as guard, guard.run("order") as run:
        run.step("ada", create, "ada")
    life = lameduck.Lifecycle(local.store)
    life.contract("enquiry", 1, {"type": "object"}, complete=print).open("ada", {})
    life.close()
    return lambda words: [sys.executable, "-c", HELD, *words.split(), "--store", local.store]


@pytest.mark.parametrize("words", COUNTS)
def test_a_terminal_sees_a_count_that_is_then_wiped(command, words):
    ours, theirs = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(command(words), **pipes) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while COUNTS[words] not in shown:
            shown += terminal.read(1000)
            assert len(shown) < 100_000, shown[-200:]
        process.stdin.close()
        with suppress(OSError):  # How Linux says that the other end is closed.
            while more := terminal.read(1000):
                shown += more
        assert b"\r" not in process.stdout.read()
    assert process.returncode == 0
    assert b"      \r" in shown.rpartition(b"s)")[2]


def test_a_pipe_sees_none(command):
    done = subprocess.run(command("verify"), input=b"", capture_output=True, check=True)
    assert done.stderr == b""
