"""Each framework's own MCP client, on a real server."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager

import pytest
import uvicorn
from agents.mcp import MCPServerStreamableHttp
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from langchain.mcp import MCPAdapter
from pydantic_ai.mcp import MCPToolset

import lameduck
from tests.agents.test_conversations import LOOK, SEND

sent, faults = [], []
server = FastMCP("desk")


@server.tool(annotations={"readOnlyHint": True})
def look_up(order: str) -> str:
    return f"order {order}"


@server.tool
def send(text: str) -> str:
    if faults:
        raise ToolError(faults.pop(0))
    sent.append(text)
    return f"sent {text}"


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = uvicorn.Server(uvicorn.Config(server.http_app(), log_level="error"))
        thread = threading.Thread(target=serving.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        serving.should_exit = True
        thread.join()


@pytest.fixture
def enter(guard, framework, agent, url):
    sent.clear()
    faults.clear()

    @asynccontextmanager
    async def connected():
        if framework == "pydantic_ai":
            yield agent(toolsets=[MCPToolset(url)])
        elif framework == "langchain":
            async with MCPAdapter(url) as adapter:
                yield agent(await adapter.list_tools())
        else:
            async with MCPServerStreamableHttp({"url": url}) as client:
                yield agent(mcp_servers=[client])

    async def work():
        async with connected() as made:
            try:
                async with guard.run("ticket"):
                    return await made.ask("Help")
            except lameduck.Parked as parked:
                return parked.code

    return lambda: asyncio.run(work())


def test_ordinary_errors_stop_nothing_and_a_lost_answer_does(enter, guard, model, tmp_path):
    model.scripts["Help"] = [[LOOK], [SEND], [SEND], [SEND], [SEND], "Done"]
    faults.extend(["No such address.", "Nor that one.", "upstream request timed out"])
    assert enter() == "OUTCOME_UNKNOWN"
    seen = model.told()
    guard.resolve("ticket", "agent-1/turn-4/call-1", happened=False)
    assert enter() == "Done"
    assert model.told()[:3] == seen and "No such address" in seen[1] and len(sent) == 2
    steps = lameduck.Operator(tmp_path / "store.db").steps("ticket").items
    made = [(step.effect, step.state) for step in steps if "/call-" in step.key]
    assert sorted(made) == [("read", "done"), *[("write", "done")] * 2, *[("write", "failed")] * 2]


def test_a_lost_scope_parks_and_the_same_call_is_made_later(enter, model, operator):
    model.scripts["Help"] = [[SEND], "Done"]
    faults.append('403 Forbidden: {"error": "insufficient_scope"}')
    assert enter() == "DENIED"
    operator("restore", "send")
    assert enter() == "Done" and len(sent) == 1 and len(model.bought()) == 2


@pytest.mark.parametrize("landed", [True, False])
def test_a_servers_tool_can_be_given_a_verify(enter, guard, model, landed):
    model.scripts["Help"] = [[SEND], "Done"]
    faults.append("upstream request timed out")
    asked = []
    guard.verify_with("send", lambda text: asked.append(text) or landed, lands_within=0)
    assert enter() == "Done"
    assert (len(asked), len(sent)) == (1, 0 if landed else 1)


def test_a_write_whose_error_gives_no_cause_is_not_sent_again(enter, model):
    model.scripts["Help"] = [[SEND], [SEND], "Done"]
    faults.append("")
    assert enter() == "OUTCOME_UNKNOWN" and not sent


def test_a_write_that_gets_no_connection_is_sent_again_and_a_dead_key_parks(enter, model):
    model.scripts["Help"] = [[SEND], "Done"]
    faults.extend(["connect ECONNREFUSED 127.0.0.1:5432", "401 Unauthorized"])
    assert enter() == "CREDENTIAL_EXPIRED"
    assert enter() == "Done" and len(sent) == 1
    assert len(model.bought()) == 2 and "sent" in model.told()[0]


def test_a_denial_that_the_model_gives_up_on_is_made_later(enter, model):
    model.scripts["Help"] = [[SEND], "I could not."]
    faults.append("403 Resource not accessible by personal access token")
    assert enter() == "DENIED" and not sent
    enter()
    assert len(sent) == 1 and "sent" in model.told()[1]
