"""An agent's function tools and MCP tools, whose calls are steps."""

import asyncio
from contextvars import ContextVar
from functools import partial
from typing import Any

from agents import Agent, FunctionTool, agent_tool_state
from agents import tool as sdk_tools
from agents.exceptions import AgentsException
from agents.tool_context import ToolContext

from lameduck.effects.awaiting import drive
from lameduck.errors import LameduckError, Parked, Refused
from lameduck.openai_agents.local_tools import guard_local
from lameduck.openai_agents.runner import RunnerRun, tool_of
from lameduck.runs.agents import stops, tool_calls
from lameduck.runs.agents.conversations import AskedCall
from lameduck.runs.agents.replies import AgentTool, AgentTools, ToolReply, can_be_kept

_mcp_results: ContextVar[list[Any]] = ContextVar("lameduck.openai_agents.mcp")


class GuardedTools:
    """An agent's tools for one turn."""

    def __init__(self, agent: Agent[Any], run: RunnerRun, tools: list[Any]) -> None:
        self.agent, self.run = agent, run
        self.functions = {tool.name: tool for tool in tools if isinstance(tool, FunctionTool)}
        self.described = AgentTools(self.functions, partial(_described, agent))

    def guard(self, tool: Any) -> Any:
        if isinstance(tool, FunctionTool):
            self.run.tools[tool.name] = twin = _twin(tool, on_invoke_tool=_Invoke(self, tool))
            return twin
        return guard_local(self.run, tool)

    def stand_in(self, name: str) -> Any:
        """For a stored call to a tool that has gone since, or that is an earlier agent's."""
        if name in self.run.tools:
            return self.run.tools[name]
        return self.guard(FunctionTool(name, "", {}, _gone, strict_json_schema=False))


def _twin(tool: FunctionTool, **changes: Any) -> FunctionTool:
    """`copy.copy` would make its schema strict again, for every tool in every turn."""
    twin = object.__new__(type(tool))
    vars(twin).update(vars(tool), **changes)
    return twin


def _raising(tool: FunctionTool) -> FunctionTool:
    """A copy that raises its errors, where the tool would make text of them."""
    raising = _twin(tool)
    if bind := getattr(tool.on_invoke_tool, "__agents_bind_function_tool__", None):
        raising.on_invoke_tool = bind(raising)
    return sdk_tools.set_function_tool_failure_error_function(raising, None)


async def _gone(context: Any, arguments: str) -> str:
    raise LookupError(tool_calls.GONE)


def _described(agent: Agent[Any], name: str, tool: FunctionTool) -> AgentTool:
    hints, origin = tool.mcp_annotations, sdk_tools.get_function_tool_origin(tool)
    after = agent.tool_use_behavior
    last = after.get("stop_at_tool_names", ()) if isinstance(after, dict) else ()
    return AgentTool(
        name,
        function=getattr(tool, "__wrapped__", None),
        read_only=bool(hints and hints.read_only_hint),
        idempotent=bool(hints and hints.idempotent_hint),
        is_mcp=bool(origin and origin.type == "mcp"),
        is_agent=bool(origin and origin.type == "agent_as_tool"),
        is_last=after == "stop_on_first_tool" or name in last,
    )


class _ParkedTool(Parked, AgentsException):
    """The SDK hides any other error of a tool behind one of its own."""


class _RefusedTool(Refused, AgentsException): ...


class _Invoke(sdk_tools._FailureHandlingFunctionToolInvoker):
    """A tool's ``on_invoke_tool``. Only for this class are an approval's arguments checked."""

    def __init__(self, tools: GuardedTools, tool: FunctionTool) -> None:
        self.tools, self.tool = tools, tool

    def prepare_arguments(self, input: str, tool_name: str) -> Any:
        prepare = getattr(self.tool.on_invoke_tool, "prepare_arguments", None)
        return prepare and prepare(input, tool_name)

    def _get_wrapped_callable(self) -> object:
        return self.tool.__wrapped__

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> "_Invoke":
        return self

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        run, live, name = self.tools.run, list[Any](), self.tool.name
        offered = self.tools.functions.get(name) is self.tool  # Namespaces may share a name.
        tool = (
            self.tools.described[name] if offered else _described(self.tools.agent, name, self.tool)
        )

        async def invoke() -> ToolReply:
            live.clear()
            return await self._invoke(context, arguments, tool, live)

        asked = AskedCall.parsed(context.tool_call_id, context.tool_name, arguments)
        try:
            conversation = await run.of_call(context.tool_call_id)
            conversation.tools = self.tools.described
            reply = await drive(tool_calls.make(conversation, asked, tool, invoke))
        except asyncio.CancelledError:
            if not (live and tool.as_tool().effect != "read"):
                raise
            # The tool's time ran out while its result was stored. The model must not try again.
            return live[0]
        except Parked as parked:
            raise stops.stands_for(parked, _ParkedTool(parked.handoff)) from parked.__cause__
        except Refused as refusal:
            raise stops.stands_for(refusal, _RefusedTool(refusal.code, refusal.message)) from None
        if reply.is_live and live:
            return live[0]
        if tool.is_agent and context.tool_call:  # It no longer waits for the approval that it had.
            scope = agent_tool_state.get_agent_tool_state_scope(context)
            agent_tool_state.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
        return reply.value if reply.error is None or reply.value is not None else reply.error

    async def _invoke(
        self, context: ToolContext[Any], arguments: str, tool: AgentTool, live: list[Any]
    ) -> ToolReply:
        raising = _raising(self.tool)
        results: list[Any] = []
        _mcp_results.set(results)
        tool_of.set(self.tools.run)
        for server in self.tools.agent.mcp_servers if tool.is_mcp else ():
            if getattr(server.call_tool, "func", None) is not _call_server:
                vars(server)["call_tool"] = partial(_call_server, server.call_tool)
        try:
            live.append(value := await raising.on_invoke_tool(context, arguments))
        except LameduckError as error:
            return ToolReply(error=str(error), cause=error)
        except Exception as error:
            told = await sdk_tools.maybe_invoke_function_tool_failure_error_function(
                function_tool=self.tool, context=context, error=error
            )
            if told is None:
                raise
            return ToolReply(error=str(told), cause=error)
        if tool.is_agent and context.tool_call:
            scope = agent_tool_state.get_agent_tool_state_scope(context)
            inner = agent_tool_state.peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            if inner and inner.interruptions:
                return ToolReply(pause=True)
        text = value if isinstance(value, str) else None
        for result in results[-1:]:
            text = " ".join(getattr(block, "text", "") for block in result.content)
            if result.is_error:
                return ToolReply(value, error=text)
        return ToolReply(value if tool.has_undo else _as_shown(value), text=text)


def _as_shown(value: Any) -> Any:
    """The model is shown an object's ``str``, and its class may be gone when it is replayed."""
    if isinstance(value, dict | list | tuple):
        return value if can_be_kept(value) else str(value)
    shown = isinstance(value, str | int | float | None)
    return value if shown or type(value).__module__.startswith("agents.") else str(value)


async def _call_server(call_tool: Any, *args: Any, **kwargs: Any) -> Any:
    """The SDK drops a result's ``isError``."""
    result = await call_tool(*args, **kwargs)
    _mcp_results.get([]).append(result)
    return result
