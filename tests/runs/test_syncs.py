"""What reaches the disk and when, as strace sees it from outside the process."""

import asyncio
import errno
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest

import lameduck
from tests.proxy.harness import LAMEDUCK, Shop, Window
from tests.support import require

CALLS = 10
"""Too few to fill the log, whose checkpoint syncs too."""
PROGRAM = """
import asyncio, os, sys
import lameduck

def called(name):
    os.write(1, f"called {name}.".encode())

write, read = (lameduck.tool("crm", effect=effect)(called) for effect in ("write", "read"))
steps = [(name, write if name.startswith("write") else read) for name in sys.argv[3:]]
guard = lameduck.Guard(sys.argv[1])

async def awaited():
    async with guard.run("run") as run:
        for name, tool in steps:
            await run.step(name, tool, name)

if sys.argv[2] == "async":
    asyncio.run(awaited())
else:
    with guard.run("run") as run:
        for name, tool in steps:
            run.step(name, tool, name)
"""
NAMES = [
    "read-first",
    *(f"{effect}-{number}" for effect in ("write", "read") for number in range(CALLS)),
    "write-last",
]


@pytest.fixture
def strace(tmp_path):
    require(shutil.which("strace"), "strace")
    calls = "fsync,fdatasync,sync,syncfs,sync_file_range,msync,pwrite64,write,writev,sendto,sendmsg"
    return ["strace", "-f", "-qq", "-y", "-s5000", f"-etrace={calls}", f"-o{tmp_path}/trace"]


def check(trace, *, readable=True):
    """Between one call and the next: for a write, its intent and then one sync. Else no sync."""
    since, seen = [], []
    for line in trace.read_text().splitlines():
        if "resumed>" in line:
            continue
        if "pwrite64(" in line:
            since.append(line)
        elif re.match(r"\d+ +\w*sync\w*\(", line):
            since.append("sync" if "store.db-wal>" in line else "other sync")
        elif (call := re.search(r"called ([\w-]+)\.", line)) and call[1] not in seen:
            name, syncs = call[1], [event for event in since if event.endswith("sync")]
            if name.startswith("write"):
                assert syncs == ["sync"], name
                assert since[-1] == "sync", name
                logged = "".join(event for event in since if "store.db-wal>" in event)
                assert (name in logged) is readable
                assert "step_intent_receipt" in logged
            elif seen:
                assert not syncs, name
            since = []
            seen.append(name)
    assert seen == NAMES


@pytest.mark.parametrize("api", ["sync", "async"])
def test_a_write_is_synced_once_before_its_call_and_a_read_never(strace, tmp_path, api):
    program = [sys.executable, "-c", PROGRAM, tmp_path / "store.db", api, *NAMES]
    subprocess.run([*strace, *program], check=True, stdout=subprocess.DEVNULL)
    check(tmp_path / "trace")


def test_a_replayed_write_is_not_synced(strace, tmp_path):
    program = [sys.executable, "-c", PROGRAM, tmp_path / "store.db", "sync", *NAMES]
    subprocess.run(program, check=True, stdout=subprocess.DEVNULL)
    subprocess.run([*strace, *program], check=True)
    assert 0 < (tmp_path / "trace").read_text().count("sync(") < CALLS


@pytest.mark.parametrize("api", ["sync", "async"])
async def test_a_write_is_not_sent_if_its_intent_cannot_be_synced(tmp_path, monkeypatch, api):
    def fail(file):
        raise OSError(errno.EIO, "Input/output error")

    sent = []
    pay = lameduck.tool("bank")(lambda amount: sent.append(amount))
    monkeypatch.setattr(os, "fdatasync", fail)
    entry = lameduck.Guard(tmp_path / "store.db").run("run")
    with pytest.raises(lameduck.StoreError, match="Input/output error"):
        if api == "sync":
            with entry as run:
                run.step("pay", pay, 5)
        else:
            async with entry as run:
                await run.step("pay", pay, 5)
    assert not sent


async def test_the_loop_goes_on_while_an_intent_waits_for_the_disk(tmp_path, monkeypatch):
    began, may_end, sent = threading.Event(), threading.Event(), []
    pay = lameduck.tool("bank")(lambda amount: sent.append(amount))
    monkeypatch.setattr(os, "fdatasync", lambda file: (began.set(), may_end.wait(20)))
    async with lameduck.Guard(tmp_path / "store.db").run("run") as run:
        paying = asyncio.ensure_future(run.step("pay", pay, 5))
        assert await asyncio.to_thread(began.wait, 20)
        assert not sent
        may_end.set()
        await paying
    assert sent == [5]


async def test_a_task_of_reads_leaves_turns_to_others(tmp_path):
    @lameduck.tool("crm", effect="read")
    async def look():
        return None

    turn = asyncio.Event()
    async with lameduck.Guard(tmp_path / "store.db").run("run") as run:
        await run.step("first", look)
        asyncio.get_running_loop().call_soon(turn.set)
        for number in range(3):
            await run.step(str(number), look)
        assert turn.is_set()


@pytest.mark.parametrize("options", [[], ["--keep-arguments"]], ids=["encrypted", "kept"])
def test_so_too_through_the_proxy(strace, tmp_path, options):
    shop = Shop(tmp_path)
    command = [*strace, *LAMEDUCK, "proxy", "--name", "shop", *options, "--", *shop.command]
    window = Window(shop.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE), "legacy")
    try:
        window.greet()
        window.tools()
        for name in NAMES:
            tool = "send" if name.startswith("write") else "look"
            assert not window.call(tool, note=f"called {name}.").get("isError")
    finally:
        window.close()
    check(tmp_path / "trace", readable=bool(options))
