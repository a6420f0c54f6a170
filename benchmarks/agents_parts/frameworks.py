"""One agent in each framework: its model asks for one write a turn, and answers at once.

Each function takes how the agent is kept and a store's path. It returns ``talk(turns, on_turn)``.
"""

import asyncio
import os
from contextlib import nullcontext
from itertools import count

import lameduck

os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_BANNER="1")

TEXT = "x" * 100
_ids = count()


class Script:
    left = 0
    on_turn = None

    def start(self, turns, on_turn):
        self.left, self.on_turn = turns, on_turn

    def calls_again(self):
        self.on_turn()
        self.left -= 1
        return self.left >= 0


def _dbos(store):
    from dbos import DBOS

    DBOS(
        config={"name": "bench", "system_database_url": f"sqlite:///{store}", "log_level": "ERROR"}
    )
    return DBOS


def _talking(script, converse, kept_by, store, dbos=None):
    """``converse`` is async, and is run in a workflow, in a run, or as it is."""
    loop, guard = asyncio.new_event_loop(), kept_by == "Lameduck" and lameduck.Guard(store)
    if dbos:
        converse = dbos.workflow()(converse)
        dbos.launch()

    async def kept():
        async with guard.run(f"run-{next(_ids)}") if guard else nullcontext():
            await converse()

    def talk(turns, on_turn):
        script.start(turns, on_turn)
        loop.run_until_complete(kept())

    return talk


def pydantic_ai(kept_by, store):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from lameduck.pydantic_ai import LameduckDurability

    script, dbos = Script(), kept_by == "peer" and _dbos(store)

    async def respond(messages, info):
        again = script.calls_again()
        part = ToolCallPart("send", {"text": TEXT}) if again else TextPart("Done")
        return ModelResponse([part], usage=usage)

    async def send(text: str) -> str:
        return text

    usage = RequestUsage(input_tokens=1, output_tokens=1)  # Else it counts the history's words.
    kinds = {"nothing": [], "Lameduck": [LameduckDurability], "peer": [DBOSDurability]}
    agent = Agent(
        FunctionModel(respond),
        name="bench",
        tools=[dbos.step()(send) if dbos else send],
        capabilities=[kind() for kind in kinds[kept_by]],
    )

    async def converse():
        await agent.run("Go", usage_limits=UsageLimits(request_limit=None))

    return _talking(script, converse, kept_by, store, dbos)


def openai_agents(kept_by, store):
    import agents
    from agents.testing import assistant_message, function_call

    from lameduck.openai_agents import guarded

    script, dbos = Script(), kept_by == "peer" and _dbos(store)
    step = dbos.step() if dbos else lambda function: function

    @step
    async def respond():
        call = function_call("send", {"text": TEXT}, call_id=f"call_{next(_ids)}")
        output = [call if script.calls_again() else assistant_message("Done")]
        return agents.ModelResponse(output, agents.Usage(), None)

    class Model(agents.Model):
        stream_response = None

        async def get_response(self, **_):
            return await respond()

    @step
    async def send(text: str) -> str:
        return text

    agent = agents.Agent("bench", model=Model(), tools=[agents.function_tool(send)])
    agent = guarded(agent) if kept_by == "Lameduck" else agent

    async def converse():
        await agents.Runner.run(agent, "Go", max_turns=10**6)

    return _talking(script, converse, kept_by, store, dbos)


def langchain(kept_by, store):
    import sqlite3

    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.sqlite import SqliteSaver

    from lameduck.langchain import LameduckMiddleware

    script, guard = Script(), kept_by == "Lameduck" and lameduck.Guard(store)

    class Model(BaseChatModel):
        @property
        def _llm_type(self):
            return "bench"

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, *_, **__):
            call = {"name": "send", "args": {"text": TEXT}, "id": f"call_{next(_ids)}"}
            message = (
                AIMessage("", tool_calls=[call]) if script.calls_again() else AIMessage("Done")
            )
            return ChatResult(generations=[ChatGeneration(message=message)])

    def send(text: str) -> str:
        """Send it."""
        return text

    peer = kept_by == "peer"
    saver = SqliteSaver(sqlite3.connect(store, check_same_thread=False)) if peer else None
    middleware = [LameduckMiddleware()] if guard else []
    agent = create_agent(Model(), [send], middleware=middleware, checkpointer=saver)

    def talk(turns, on_turn):
        script.start(turns, on_turn)
        name = f"run-{next(_ids)}"
        config = {"configurable": {"thread_id": name}, "recursion_limit": 10**6}
        with guard.run(name) if guard else nullcontext():
            agent.invoke({"messages": "Go"}, config, durability="sync" if peer else None)

    return talk
