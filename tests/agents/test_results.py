"""What tools can return, or be, in one framework only."""

import asyncio
from typing import Annotated

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.types import Command
from openai.types import responses

import lameduck
from lameduck.openai_agents import guarded
from lameduck.pydantic_ai import LameduckDurability
from tests.agents.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.agents.test_conversations import enter


def test_langchain_replays_commands_and_artifacts(guard, model):
    made = []

    @tool
    def note(id: Annotated[str, InjectedToolCallId]) -> Command:
        """Note."""
        made.append("note")
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=id)]})

    @tool(response_format="content_and_artifact")
    @lameduck.tool("charts")
    def chart() -> tuple[str, dict]:
        """Chart."""
        made.append("chart")
        return "drawn", {"points": (1, 2)}

    def told():
        with guard.run("ticket"):
            state = LangChain(model.url, [note, chart]).agent.invoke({"messages": "Help"})
        return [(one.text, one.artifact) for one in state["messages"] if one.type == "tool"]

    model.scripts["Help"] = [[("note", {})], [("chart", {})], "Done"]
    assert told() == told() == [("noted", None), ("drawn", {"points": (1, 2)})]
    assert made == ["note", "chart"]


def test_pydantic_ai_replays_files_and_retries(guard, model):
    made, picture = [], pydantic_ai.BinaryContent(b"\x89PNG", media_type="image/png")

    @lameduck.tool("camera")
    async def photograph(ctx: pydantic_ai.RunContext, of: str) -> pydantic_ai.ToolReturn:
        made.append(of)
        if len(made) == 1:
            raise pydantic_ai.ModelRetry("Say which.")
        return pydantic_ai.ToolReturn([picture], metadata={"of": of})

    def told():
        with guard.run("ticket"):
            result = asyncio.run(PydanticAI(model.url, [photograph]).agent.run("Help"))
        parts = [message.parts[0] for message in result.all_messages()[2::2]]
        return parts[0].content, parts[1].content[0].data, parts[1].metadata

    model.scripts["Help"] = [*[[("photograph", {"of": "it"})]] * 2]
    model.scripts = type("Scripts", (dict,), {"__missing__": lambda *_: ["Done"]})(model.scripts)
    assert told() == told() == ("Say which.", picture.data, {"of": "it"})
    assert len(made) == 2


def test_openai_agents_replays_shells_editors_and_custom_tools(guard):
    made = []

    def act(*_):
        made.append(True)
        return f"result {len(made)}"

    editor = type("Editor", (), dict.fromkeys(["create_file", "update_file", "delete_file"], act))
    tools = [
        agents.ShellTool(executor=act),
        agents.ApplyPatchTool(editor=editor()),
        agents.CustomTool(name="sql", description="Query.", on_invoke_tool=act),
    ]
    shared = {"id": "1", "status": "completed"}
    calls = [
        responses.ResponseFunctionShellToolCall(
            type="shell_call", call_id="a", action={"commands": ["ls"]}, **shared
        ),
        responses.ResponseApplyPatchToolCall(
            type="apply_patch_call",
            call_id="b",
            operation={"type": "delete_file", "path": "x"},
            **shared,
        ),
        responses.ResponseCustomToolCall(
            type="custom_tool_call", call_id="c", name="sql", input="1"
        ),
    ]
    model = ScriptedModel([calls, [assistant_message("Done")]])

    def told():
        agent = guarded(agents.Agent("worker", model=model, tools=tools))
        with guard.run("ticket"):
            items = asyncio.run(agents.Runner.run(agent, "Help")).new_items
        return [item.output for item in items if item.type == "tool_call_output_item"]

    first = told()
    assert told() == first and len(first) == len(made) == 3


def test_openai_agents_never_clicks_twice_nor_on_a_screen_that_is_gone(guard, operator):
    events = []
    methods = {name: lambda self, *_: None for name in agents.Computer.__abstractmethods__}
    methods["click"] = lambda self, x, y, button: events.append(x)
    methods["screenshot"] = lambda self: f"screen{len(events)}"
    provider = agents.ComputerProvider(
        create=lambda run_context: type("Screen", (agents.Computer,), methods)(),
        dispose=lambda run_context, computer: events.append("closed"),
    )

    def click(x):
        action = {"type": "click", "x": x, "y": 0, "button": "left"}
        fields = {"id": f"c{x}", "call_id": f"c{x}", "status": "completed", "action": action}
        return [
            responses.ResponseComputerToolCall(
                type="computer_call", pending_safety_checks=[], **fields
            )
        ]

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, *_):
            if events == [1]:
                operator("revoke", "computer")

    model = ScriptedModel([click(1), click(2), click(3), [assistant_message("Done")]])
    hooks = Hooks()

    def seen():
        agent = agents.Agent("worker", model=model, tools=[agents.ComputerTool(provider)])
        with guard.run("ticket"):
            items = asyncio.run(agents.Runner.run(guarded(agent), "Help", hooks=hooks)).new_items
        return [item.output[-7:] for item in items if item.type == "tool_call_output_item"]

    with pytest.raises(lameduck.Parked):
        seen()
    operator("restore", "computer")
    assert seen() == seen() == ["screen1", "screen2", "screen3"]
    assert events == [1, "closed", 3, "closed", "closed"]


def test_a_result_that_holds_any_object_is_replayed_in_openai_agents(guard, model):
    model.scripts["Help"] = [[("find", {})], "Done"]
    tool = agents.function_tool(lambda: {"rows": [object()]}, name_override="find")
    for _ in range(2):
        assert enter(guard, OpenAIAgents(model.url, [tool])) == "Done"


def test_pydantic_ai_takes_its_model_at_run_time_and_replays_bytes(guard, model):
    def read() -> bytes:
        return b"abc"

    model.scripts["Help"] = [[("read", {})], "Done"]
    agent = pydantic_ai.Agent(tools=[read], capabilities=[LameduckDurability()])
    for _ in range(2):
        with guard.run("ticket"):
            result = asyncio.run(agent.run("Help", model=PydanticAI(model.url).model("old")))
        assert result.all_messages()[2].parts[0].content == b"abc"
    assert len(model.bought()) == 2
