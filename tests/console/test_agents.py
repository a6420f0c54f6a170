import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import lameduck
from lameduck.pydantic_ai import LameduckDurability
from tests.console.served import text


def look_up(order: str) -> str:
    return "shipped"


def refund(order: str) -> str:
    return "refunded"


def answer(messages, info):
    tool = "look_up" if len(messages) == 1 else "refund"
    return ModelResponse([TextPart(f"I will {tool}."), ToolCallPart(tool, {"order": "7"})])


def park_an_agent(console):
    console.operator.revoke("refund", new=True)
    agent = Agent(
        FunctionModel(answer), tools=[look_up, refund], capabilities=[LameduckDurability()]
    )
    with pytest.raises(lameduck.Parked), console.guard().run("ticket"):
        asyncio.run(agent.run("Help"))


def test_a_runs_page_shows_its_agents_turns_and_what_became_of_each_call(local):
    park_an_agent(local)
    said = text(local.get("run", id="ticket"))
    assert 'User Help Model I will look_up. call look_up({"order":"7"}): done: shipped' in said
    assert 'call refund({"order":"7"}): not made' in said
