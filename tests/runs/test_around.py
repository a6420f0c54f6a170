"""The run around a piece of code, and tools that are called directly in it."""

import asyncio

import pytest

import lameduck
from lameduck.runs import around


async def test_the_innermost_open_run_is_found(world):
    assert around.session() is None
    async with world.run("outer"):
        async with world.run("inner"):
            assert around.session().id == "inner"
            assert (await asyncio.to_thread(around.session)).id == "inner"
        assert around.session().id == "outer"
    assert around.session() is None


async def test_a_run_may_be_left_in_another_task(tmp_path):
    entry = lameduck.Guard(tmp_path / "s.db").run("run")
    run = await entry.__aenter__()
    await asyncio.create_task(entry.__aexit__(None, None, None))
    assert (run.state, around.session()) == ("finished", None)


async def test_a_tool_called_directly_in_a_run_is_refused(world):
    sent = []
    send = lameduck.tool("mail")(lambda to: sent.append(to))

    @lameduck.tool("mail")
    def nests():
        with world.guard.run("nested"), pytest.raises(lameduck.Refused, match="'nested'"):
            send("nested")

    async with world.run() as run:
        with pytest.raises(lameduck.Refused, match=r"NOT_A_STEP.*run\.step\(key"):
            send("direct")
        await run.step("nests", nests)
    send("outside")
    assert sent == ["outside"]


async def test_a_step_an_undo_a_verify_and_a_probe_may_call_a_tool(world):
    sent = []
    send = lameduck.tool("mail")(lambda to: sent.append(to) or True)

    @lameduck.tool("crm", undo=lambda _: send("undo"), verify=lambda: send("verify"))
    def write():
        send("step")
        raise TimeoutError

    async with world.run() as run:
        world.guard.watch("crm", lambda: send("probe"))
        with pytest.raises(TimeoutError):
            await run.step("a", write)
        await run.step("a", write)
        await run.rollback()
    assert sent == ["probe", "step", "verify", "undo"]
