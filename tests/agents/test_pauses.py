"""Approvals, interrupts, and the frameworks' own memories of a conversation."""

import asyncio
from contextlib import suppress

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import lameduck
from lameduck.langchain import LameduckMiddleware
from lameduck.openai_agents import guarded, internals
from tests.agents.endpoint import DOWN
from tests.agents.frameworks import LangChain, OpenAIAgents, PydanticAI, client
from tests.agents.test_conversations import REFUND, SCRIPT, SEND, parks

THREAD = {"configurable": {"thread_id": "t"}}


def once_each(model, desk, turns):
    assert (len(desk.sent), desk.refunds) == (1, ["7"])
    assert model.bought() == [("old", turn + 1) for turn in range(turns)]


@pytest.mark.parametrize("asks", ["first", "inside"])
def test_pydantic_ai_approves_in_a_later_entry(guard, model, desk, asks):
    def refund(ctx: pydantic_ai.RunContext, order: str) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return desk.refund(order)

    tools = [desk.send, pydantic_ai.Tool(refund, requires_approval=asks == "first")]
    agent = PydanticAI(model.url, tools, output=[str, pydantic_ai.DeferredToolRequests]).agent

    async def work():
        async with guard.run("ticket"):
            paused = await agent.run("Help")
        async with guard.run("ticket"):
            results = paused.output.build_results(approve_all=True)
            history = paused.all_messages()
            return (await agent.run(message_history=history, deferred_tool_results=results)).output

    model.scripts["Help"] = [[SEND, REFUND], "Done {n}"]
    assert asyncio.run(work()) == asyncio.run(work())
    once_each(model, desk, turns=2)


@pytest.mark.parametrize("nested", [False, True])
def test_openai_agents_approves_from_a_saved_state(guard, model, desk, nested):
    def build():
        tools = [desk.send, agents.function_tool(desk.refund, needs_approval=True)]
        inner = OpenAIAgents(model.url, tools).agent
        return OpenAIAgents(model.url, [inner.as_tool("ask", "Ask.")]).agent if nested else inner

    async def work():
        async with guard.run("ticket"):
            saved = (await agents.Runner.run(build(), "Top" if nested else "Help")).to_state()
        state = await agents.RunState.from_json(agent := build(), saved.to_json())
        state.approve(*state.get_interruptions())
        async with guard.run("ticket"):
            return (await agents.Runner.run(agent, state)).final_output

    model.scripts["Top"] = [[("ask", {"input": "Help"})], "Asked {n}"]
    model.scripts["Help"] = [[SEND, REFUND], "Done {n}"]
    assert asyncio.run(work()) == asyncio.run(work())
    assert (len(desk.sent), desk.refunds, len(model.bought())) == (1, ["7"], 2 + 2 * nested)


@pytest.mark.parametrize("approve", [True, False])
@pytest.mark.parametrize("script", [[[SEND, REFUND]], [[SEND], [REFUND], [REFUND]]])
@pytest.mark.parametrize("kind", [PydanticAI, OpenAIAgents])
def test_a_refusal_outlasts_approvals(guard, model, desk, kind, script, approve):
    async def go_on(paused):
        if kind is PydanticAI:
            tools = [desk.send, pydantic_ai.Tool(desk.refund, requires_approval=True)]
            agent = kind(model.url, tools, output=[str, pydantic_ai.DeferredToolRequests]).agent
            if not paused:
                return await agent.run("Help")
            approvals = {call.tool_call_id: approve for call in paused.output.approvals}
            results = paused.output.build_results(approvals=approvals)
            history = paused.all_messages()
            return await agent.run(message_history=history, deferred_tool_results=results)
        tools = [desk.send, agents.function_tool(desk.refund, needs_approval=True)]
        agent, state = kind(model.url, tools).agent, "Help"
        if paused:
            state = await agents.RunState.from_json(agent, paused.to_state().to_json())
            (state.approve if approve else state.reject)(*state.get_interruptions())
        return await agents.Runner.run(agent, state)

    async def enter(paused):
        async with guard.run("ticket"):
            return await go_on(paused)

    async def work():
        paused = None
        for _ in range(sum(REFUND in turn for turn in script)):
            paused = await enter(paused)
        with pytest.raises(lameduck.Parked, match="send is denied"):
            await enter(paused)
        await enter(paused)

    desk.faults = [PermissionError("403 Forbidden")]
    model.scripts["Help"] = [*script, "Done", [SEND], "Done"]
    asyncio.run(work())
    assert len(desk.sent) == 1
    assert len(desk.refunds) == approve * sum(REFUND in turn for turn in script)


@pytest.mark.parametrize("run", ["ticket", "another"])
@pytest.mark.parametrize("asks", ["first", "inside"])
def test_langgraph_resumes_an_interrupt(guard, model, desk, asks, run):
    def refund(order: str) -> str:
        """Refund an order."""
        if asks == "inside":
            interrupt("May I?")
        return desk.refund(order)

    middleware = [HumanInTheLoopMiddleware({"refund": True})] if asks == "first" else []
    options = {"middleware": middleware, "checkpointer": InMemorySaver()}
    model.scripts["Help"] = [[SEND, REFUND], "Done"]
    with guard.run("ticket"):
        agent = LangChain(model.url, [desk.send, refund], **options).agent
        assert "__interrupt__" in agent.invoke({"messages": "Help"}, THREAD)
    with guard.run(run):
        state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert state["messages"][-1].text == "Done" and "lameduck" not in state
    once_each(model, desk, turns=2)


@pytest.mark.parametrize("again", [None, {"messages": "Help"}], ids=["checkpoint", "prompt"])
def test_langgraph_goes_on_with_a_checkpointer(guard, model, desk, operator, again):
    agent = LangChain(model.url, desk.tools, checkpointer=InMemorySaver()).agent
    model.scripts = {"Help": SCRIPT, "Thanks": ["Welcome"]}
    operator("revoke", "refund")
    with pytest.raises(lameduck.Parked), guard.run("ticket"):
        agent.invoke({"messages": "Help"}, THREAD)
    operator("restore", "refund")
    for _ in range(2):
        with guard.run("ticket"):
            messages = agent.invoke(again, THREAD)["messages"]
        assert [one.type for one in messages] == ["human", *["ai", "tool"] * 3, "ai"]
    once_each(model, desk, turns=4)
    with guard.run("ticket"):
        assert agent.invoke({"messages": "Thanks"}, THREAD)["messages"][-1].text == "Welcome"


def test_openai_agents_goes_on_with_a_session(guard, model, desk, operator):
    async def work():
        async with guard.run("ticket"):
            agent = OpenAIAgents(model.url, desk.tools).agent
            return (await agents.Runner.run(agent, "Help", session=session)).final_output

    session, model.scripts["Help"] = agents.SQLiteSession("s"), SCRIPT
    operator("revoke", "refund")
    with pytest.raises(lameduck.Parked):
        asyncio.run(work())
    operator("restore", "refund")
    assert asyncio.run(work()) == asyncio.run(work())
    once_each(model, desk, turns=4)
    assert len(model.requests[-1][3]) == 7
    assert len(asyncio.run(session.get_items())) == 8


@pytest.mark.parametrize("kept_by", ["checkpointer", "session"])
def test_a_second_prompt_that_got_no_answer_repeats_nothing(guard, model, desk, kept_by):
    graph = LangChain(model.url, desk.tools, checkpointer=InMemorySaver()).agent
    session = agents.SQLiteSession("s")

    def ask(prompt):
        if kept_by == "checkpointer":
            return graph.invoke({"messages": prompt}, THREAD)
        agent = OpenAIAgents(model.url, desk.tools).agent
        return asyncio.run(agents.Runner.run(agent, prompt, session=session))

    model.scripts = {"Help": [[SEND], "Done"], "Next": [[REFUND], "Done"]}
    with pytest.raises(lameduck.Parked), guard.run("ticket"):
        ask("Help")
        model.errors["old"] = DOWN
        ask("Next")
    model.errors.clear()
    with guard.run("ticket"):
        ask("Help")
        ask("Next")
    assert (len(desk.sent), desk.refunds) == (1, ["7"])
    assert [text for role, text in model.requests[-1][3] if role == "user"] == ["Help", "Next"]


def test_a_middleware_that_catches_errors_cannot_hide_a_stop(guard, model, desk, operator):
    model.scripts["Help"] = [[SEND], "All done"]
    operator("revoke", "send")
    catching = [ToolErrorMiddleware(lambda error, request: "It failed.")]
    assert parks(guard, LangChain(model.url, desk.tools, middleware=catching)).code == "DENIED"
    assert len(model.bought()) == 1


def test_a_write_that_the_framework_stops_waiting_for_is_unknown(guard, agent, framework, model):
    async def slow() -> str:
        """Slow."""
        await asyncio.wait_for(asyncio.Event().wait(), 0 if framework == "langchain" else 60)

    tool = {
        "pydantic_ai": pydantic_ai.Tool(slow, timeout=0.02),
        "openai_agents": agents.function_tool(slow, timeout=1),  # with the time to admit it
    }
    model.scripts["Help"] = [[("slow", {})], "Done"]
    assert parks(guard, agent([tool.get(framework, slow)])).code == "OUTCOME_UNKNOWN"


@pytest.mark.parametrize(
    ("own", "of_run"), [("gpt-5", None), ("gpt-4o", "gpt-5"), ("gpt-5", "gpt-4o"), (None, ...)]
)
def test_openai_agents_sends_the_same_requests_by_the_runs_config(guard, model, desk, own, of_run):
    provider = agents.OpenAIProvider(openai_client=client(model.url))
    config = agents.RunConfig(provider.get_model("gpt-5") if of_run is ... else of_run, provider)
    agent = agents.Agent("support", model=own, tools=[agents.function_tool(desk.send)])
    model.scripts["Help"] = [[SEND], "Done"]

    async def work():
        for _ in range(2):
            async with guard.run("ticket"):
                await agents.Runner.run(guarded(agent), "Help", run_config=config)
        await agents.Runner.run(agent, "Help", run_config=config)

    asyncio.run(work())
    kept, _, plain, _ = ({**body, "prompt_cache_key": None} for body in model.bodies)
    assert plain == kept and len(desk.sent) == 2


def test_an_sdk_that_lacks_an_internal_is_named(monkeypatch):
    monkeypatch.delattr(agents.Handoff, "_agent_ref")
    with pytest.raises(ImportError, match=r"openai-agents \d.*no agents.Handoff._agent_ref"):
        internals.check()


@pytest.mark.parametrize("variant", [False, True])
@pytest.mark.parametrize("inner", ["retries", "catches"])
def test_middleware_beneath_repeats_no_write_and_hides_no_lost_answer(
    guard, model, desk, inner, variant
):
    class Catching(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            with suppress(Exception):
                return handler(request)
            return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

        async def awrap_tool_call(self, request, handler):
            with suppress(Exception):
                return await handler(request)
            return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

    beneath = Catching() if inner == "catches" else ToolRetryMiddleware(initial_delay=0)
    agent = LangChain(model.url, variant=variant)
    agent.agent = create_agent(
        agent.model("old"), desk.tools, middleware=[LameduckMiddleware(), beneath]
    )
    model.scripts["Help"] = [[SEND], [SEND], "Done"]
    desk.faults = [ValueError("no such address"), TimeoutError("no answer")]
    assert parks(guard, agent).code == "OUTCOME_UNKNOWN"
    assert not desk.sent and len(model.bought()) == 2


def test_openai_agents_still_asks_about_arguments_that_validation_changes(guard, model):
    async def over_the_limit(context, arguments, call_id):
        return isinstance(arguments["amount"], int) and arguments["amount"] > 100

    @agents.function_tool(needs_approval=over_the_limit)
    def pay(amount: int) -> str:
        return "paid"

    model.scripts["Help"] = [[("pay", {"amount": 5})], [("pay", {"amount": "500"})], "Done"]
    with guard.run("ticket"):
        result = asyncio.run(agents.Runner.run(OpenAIAgents(model.url, [pay]).agent, "Help"))
    assert len(result.interruptions) == 1 and model.told() == ["paid"]


def test_a_timeout_while_the_result_is_stored_does_not_hide_it(guard, model, desk, monkeypatch):
    monkeypatch.setattr(guard._access.store, "run_at_once", lambda jobs: False)  # It has to wait.

    async def send(text: str) -> str:
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        return desk.send(text)

    model.scripts["Help"] = [[SEND], "Done"]
    with guard.run("ticket"):
        OpenAIAgents(model.url, [send]).run("Help")
    assert model.told() == [f"sent {desk.sent[0]}"]
