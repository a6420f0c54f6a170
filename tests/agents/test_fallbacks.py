"""A resumed agent stops where it did before, if the program went on to write after that."""

import asyncio
from contextlib import suppress

import pytest

import lameduck
from tests.agents.endpoint import TOO_LONG
from tests.agents.frameworks import OpenAIAgents
from tests.agents.test_conversations import REFUND, SEND


@pytest.fixture
def granted(guard):
    granted = []
    guard.watch("refund", lambda: bool(granted), max_age=0)
    return granted


def test_an_agent_never_runs_beside_its_fallback(guard, agent, model, desk, granted):
    support, by_rule = agent(desk.tools), lameduck.tool("rule")(desk.refund)

    async def enter(**options):
        async with guard.run("ticket", **options) as run:
            try:
                await support.ask("Long")
            except Exception as error:
                assert "context length" in str(error)
                model.errors.clear()
                with suppress(lameduck.Parked):
                    await support.ask("Short")
                await run.step("rule", by_rule, "by rule")

    async def work():
        await enter()
        granted.append(True)
        await enter()
        assert (desk.refunds, len(desk.sent)) == (["by rule"], 1)
        await enter(retry_failed=True)
        assert desk.refunds == ["by rule", "long"]

    model.scripts = {"Long": [[("refund", {"order": "long"})], "Done"]}
    model.scripts["Short"] = [[SEND], [REFUND]]
    model.errors["old"] = TOO_LONG
    asyncio.run(work())


def test_an_error_that_ended_the_entry_is_tried_again(guard, agent, model, desk, granted):
    support, alert = agent(desk.tools), lameduck.tool("alerts")(desk.send)

    def enter():
        with guard.run("ticket") as run:
            try:
                return support.run("Help")
            except lameduck.Parked:
                run.step("alert", alert, "It stopped.")
                raise

    model.scripts["Help"] = [[REFUND], "Done"]
    with pytest.raises(lameduck.Parked):
        enter()
    granted.append(True)
    assert enter() == "Done" and desk.refunds == ["7"]


@pytest.mark.parametrize("way", ["gathered", "mapped"])
def test_another_items_write_is_no_fallback(guard, model, desk, granted, way):
    support, stopped = OpenAIAgents(model.url, desk.tools), asyncio.Event()

    async def wait() -> str:
        """Wait."""
        await stopped.wait()
        return "now"

    @lameduck.tool("tickets", effect="idempotent")
    async def handle(prompt):
        return await support.ask(prompt)

    async def refund():
        with suppress(lameduck.Parked):
            await support.ask("Refund")
        stopped.set()

    async def enter():
        async with guard.run("batch") as run:
            if way == "mapped":
                await run.map("ticket", handle, ["Refund", "Send"])
            else:
                await asyncio.gather(
                    OpenAIAgents(model.url, [wait, desk.send]).ask("Wait"), refund()
                )

    async def work():
        with suppress(lameduck.Parked):
            await enter()
        granted.append(True)
        await enter()

    model.scripts = {"Refund": [[REFUND], "Done"], "Send": [[SEND], "Done"]}
    model.scripts["Wait"] = [[("wait", {})], [SEND], "Done"]
    asyncio.run(work())
    assert (desk.refunds, len(desk.sent)) == (["7"], 1)


def test_an_undone_agent_never_runs_beside_its_fallback(guard, model, desk, granted):
    send = lameduck.tool("mail", undo=lambda result: desk.sent.clear())(desk.send)
    refund = lameduck.tool("refund", undo=lambda result: None)(desk.refund)
    support = OpenAIAgents(model.url, [send, refund])
    model.scripts["Help"] = [[SEND], [REFUND], "Done"]
    for _ in range(2):
        with guard.run("ticket") as run:
            try:
                with run.together():
                    support.run("Help")
            except lameduck.Parked:
                run.step("rule", lameduck.tool("rule")(desk.refund), "by rule")
        granted.append(True)
    assert (desk.refunds, desk.sent) == (["by rule"], [])
