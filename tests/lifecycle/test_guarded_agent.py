"""An unmodified client, through the proxy, against the mounted example. Nothing is configured."""

import asyncio
import json
import os
import sys
from functools import partial

import pytest
from mcp import Client, StdioServerParameters

from tests.lifecycle.enquiry import NOTE, REQUEST, lameduck_command
from tests.support import ROOT


@pytest.fixture
def world(tmp_path, desk):
    """The agent and the provider each have a store of their own."""
    provider, agent = str(tmp_path / "provider.db"), str(tmp_path / "agent.db")
    server = ["-m", "examples.enquiry.server", "--store", provider, "--desk", str(desk.path)]
    proxy = ["-m", "lameduck", "proxy", "--name", "desk", "--store", agent, "--", sys.executable]
    command = StdioServerParameters(
        command=sys.executable, args=proxy + server, cwd=ROOT, env=dict(os.environ)
    )
    retire = ("retire", "enquiry@1", "--successor", "enquiry@2", "--deadline")
    return command, partial(lameduck_command, provider, *retire), partial(lameduck_command, agent)


def words(result):
    return "\n".join(block.text for block in result.content)


@pytest.mark.parametrize("era", ["legacy", "auto"])
def test_it_finishes_its_draft_in_the_window_and_is_led_to_v2(world, desk, era):
    command, retire, _ = world

    async def main():
        async with Client(command, mode=era) as agent:
            await agent.list_tools()
            draft = (await agent.call_tool("draft_request_v1", NOTE)).structured_content["id"]
            retire("+2h")
            for pause in (0, 1.1):  # Before the proxy has listed again, and after.
                await asyncio.sleep(pause)
                refused = await agent.call_tool("draft_request_v1", NOTE)
                assert refused.meta["lameduck/refusal"]["code"].startswith("DEPRECATED")
                assert "draft_request_v2" in words(refused)
            done = await agent.call_tool("complete_request_v1", {"draft_id": draft})
            assert not done.is_error, words(done)
            draft = (await agent.call_tool("draft_request_v2", REQUEST)).structured_content["id"]
            await agent.call_tool("complete_request_v2", {"draft_id": draft})

    asyncio.run(main())
    assert desk.submitted() == [{"version": 1, **NOTE}, {"version": 2, **REQUEST}]


def test_it_hands_off_when_the_window_is_too_short(world, desk):
    command, retire, on_agents_store = world

    async def main():
        async with Client(command) as agent:
            made = await agent.call_tool("draft_request_v1", NOTE)
            draft = {"draft_id": made.structured_content["id"]}
            needs = {"update_request_v1": 3, "complete_request_v1": 1}
            plan = {"action": "plan", "needs": needs, "seconds_per_call": 600}
            assert not (await agent.call_tool("lameduck_desk", plan)).is_error
            retire("+30m")
            await asyncio.sleep(1.1)  # No write goes out on a listing that is older than a second.
            refused = await agent.call_tool("update_request_v1", draft | {"payload": NOTE})
            assert refused.meta["lameduck/refusal"]["code"] == "HANDOFF_REQUIRED", words(refused)
            assert (await agent.call_tool("export_request", draft)).structured_content["payload"]

    asyncio.run(main())
    [run] = json.loads(on_agents_store("runs", "--json").stdout)["runs"]
    handoff = json.loads(on_agents_store("handoff", run["id"], "--json").stdout)
    assert handoff["code"] == "HANDOFF_REQUIRED" and "draft_request_v2" in handoff["successor"]
    assert desk.submitted() == []
