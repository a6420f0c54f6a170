"""Guards an agent of the OpenAI Agents SDK: ``Runner.run(guarded(agent), prompt)``.

The SDK has no hook around a model's turn or a tool's call. It does ask an agent for its tools and
its model before each turn, so a guarded agent answers with ones that make steps.
"""

import asyncio
import copy
import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, Model, ModelResponse, RunConfig, agent_tool_state
from agents import tool as sdk_tools
from agents.exceptions import AgentsException, UserError
from agents.tool_context import ToolContext
from agents.usage import Usage
from openai.types import responses
from pydantic import BaseModel
from pydantic_core import to_json

from lameduck.effects.awaiting import drive
from lameduck.errors import LameduckError, Parked, Refused
from lameduck.runs import around
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import opening, tool_calls, turns
from lameduck.runs.agents.conversations import AskedCall, Conversation, session_for
from lameduck.runs.agents.opening import Said
from lameduck.runs.agents.replies import AgentTool, AgentTools, ToolReply

__all__ = ["guarded"]

A = TypeVar("A", bound=Agent[Any])

_turn: ContextVar["_Turn | None"] = ContextVar("lameduck.openai_agents", default=None)
_tool_of: ContextVar["_AgentRun | None"] = ContextVar("lameduck.openai_agents.tool", default=None)
_mcp_results: ContextVar[list[Any]] = ContextVar("lameduck.openai_agents.mcp")


def guarded(agent: A, *, fallbacks: Sequence[str | Model] = ()) -> A:
    """A copy of ``agent`` whose model turns and tool calls are steps of the run around it.

    The agents that it hands off to or uses as tools are guarded too, whenever they work in a run.
    ``fallbacks`` are the models to ask, in order, when an agent's own is retired or spent.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"guarded() takes an agents.Agent, not {agent!r:.80}")
    if isinstance(fallbacks, str | Model):
        raise TypeError("Give fallbacks as a list of models.")
    root = _adopt(copy.copy(agent))
    vars(root)["_lameduck_fallbacks"] = tuple(fallbacks)
    return root


def _adopt(agent: A) -> A:
    """In place, since handoffs and agents' tools hold their agents in closures."""
    if not isinstance(agent, _Guarded):
        agent.__class__ = _guarded_class(type(agent))  # type: ignore[arg-type]
        _adopt_others(agent)
    return agent


def _adopt_others(agent: Agent[Any]) -> None:
    for other in (*agent.handoffs, *agent.tools):
        if isinstance(other, Handoff) and not other._agent_ref:
            if getattr(other.on_invoke_handoff, "func", None) is not _hand_over:
                other.on_invoke_handoff = partial(_hand_over, other.on_invoke_handoff)
        elif isinstance(other, Handoff) and other._agent_ref:
            other = other._agent_ref()  # type: ignore[assignment]
        if isinstance(found := getattr(other, "_agent_instance", other), Agent):
            _adopt(found)


async def _hand_over(invoke: Any, *args: Any) -> Any:
    return _adopt(await invoke(*args))


@cache
def _guarded_class(kind: type) -> type:
    return type(kind.__name__, (_Guarded, kind), {})


class _Guarded(Agent[Any]):
    @property
    def model(self) -> Any:
        turn = _turn.get()
        current = turn and turn.agent is self and turn.run.session is around.session()
        return turn.model if turn and current else vars(self)["model"]

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model

    def _uses_implicit_model_settings(self) -> bool:
        """A model that was given by name keeps the defaults for that name."""
        swapped = self.model is not vars(self)["model"]
        by_name = not isinstance(vars(self)["model"], Model)
        return not (swapped and by_name) and super()._uses_implicit_model_settings()

    def clone(self, **kwargs: Any) -> Any:
        token = _turn.set(None)
        try:
            return super().clone(**kwargs)
        finally:
            _turn.reset(token)

    async def get_all_tools(self, run_context: Any) -> list[Any]:
        tools, (config, memory) = await super().get_all_tools(run_context), _given_to_runner()
        fallbacks = vars(self).get("_lameduck_fallbacks")
        if config is None or (fallbacks is None and around.session() is None):
            return tools
        session = session_for("lameduck.openai_agents.guarded")
        if config.model is not None:
            raise UserError(
                "RunConfig(model=...) would take the place of the guarded agent's model, and its "
                "turns would not be kept. Give the model to the agent instead."
            )
        _adopt_others(self)
        if (run := session.active.agents.get(run_context)) is None:
            outer = _tool_of.get()
            inherited = outer.fallbacks if outer else ()
            run = _AgentRun(session, run_context, fallbacks or inherited)
            run.memory = memory
            session.active.agents[run_context] = run
        turn = _Turn(self, run, config, tools)
        _turn.set(turn)
        return [turn.guard(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _given_to_runner() -> tuple[RunConfig | None, Any]:
    """Its config and session. The SDK passes these to nothing of ours before the first request."""
    frame = inspect.currentframe()
    while frame:
        names = frame.f_code.co_varnames + frame.f_code.co_cellvars
        if "run_config" in names and "session" in names:
            given = frame.f_locals
            if isinstance(given.get("run_config"), RunConfig):
                return given["run_config"], given.get("session")
        frame = frame.f_back
    return None, None


class _AgentRun:
    """One ``Runner.run``, through all of its handoffs."""

    def __init__(self, session: Any, context: Any, fallbacks: Sequence[str | Model]) -> None:
        self.session, self.context, self.fallbacks = session, context, fallbacks
        self.conversation: Conversation | None = None
        self.opening = asyncio.Lock()
        self.memory: Any = None
        """The SDK's own session, which keeps a history between runs."""
        self.before_earlier_try: list[Any] | None = None
        """The input up to the prompt, if a session has added to it what an earlier try left."""
        self.answers: list[list[Any]] = []

    @property
    def opened(self) -> Conversation:
        assert self.conversation is not None
        return self.conversation

    async def open(self, items: list[Any]) -> Conversation:
        if self.conversation is None:
            said = [*map(_said, items)]
            self.conversation, left_out = await drive(opening.open_conversation(self.session, said))
            if left_out:
                self.before_earlier_try = items[: left_out.start]
                await _forget(self.memory, items[left_out.start - 1 :])
        return self.conversation

    async def after_approval(self) -> Conversation:
        """It was resumed from a ``RunState``, so a call comes before any turn."""
        answers = {"role": "assistant", "content": f"({self.context.usage.requests} turns)"}
        async with self.opening:
            return await self.open([*self.context.turn_input, answers])

    def answered(self, output: list[Any]) -> None:
        if self.before_earlier_try is not None:
            self.answers.append(ModelResponse(output, Usage(), None).to_input_items())

    def without_earlier_try(self, items: list[Any]) -> list[Any]:
        """Built afresh, since the SDK merges and reorders items that come twice."""
        if self.before_earlier_try is None:
            return items
        outputs = {
            one.get("call_id"): one for one in items if one.get("type", "").endswith("_output")
        }
        rebuilt = list(self.before_earlier_try)
        for answer in self.answers:
            rebuilt += answer
            rebuilt += [
                outputs[one["call_id"]] for one in answer if one.get("call_id", "") in outputs
            ]
        return rebuilt


async def _forget(memory: Any, items: list[Any]) -> None:
    """Take an earlier try off a session's end. ``items`` go from the prompt to the prompt again."""
    latest = await memory.get_items(len(items) - 1) if memory else []
    ends = [items[0], items[-2]], [items[1], items[-1]]  # The new prompt may not be saved yet.
    if len(latest) == len(items) - 1 and [latest[0], latest[-1]] in ends:
        for _ in latest:
            await memory.pop_item()


def _said(item: Any) -> Said:
    fields = item if isinstance(item, dict) else item.model_dump()
    if fields.get("type") == "function_call":
        return opening.by_model("", [AskedCall.parsed(None, fields["name"], fields["arguments"])])
    content = fields.get("content")
    if fields.get("role") == "assistant":
        parts = (
            [content] if isinstance(content, str) else [p.get("text", "") for p in content or ()]
        )
        return opening.by_model("".join(parts), ())
    text = content if isinstance(content, str) else to_json(content).decode()
    return Said("user" if fields.get("role") == "user" else "other", text)


def _asked(output: Sequence[Any]) -> list[AskedCall]:
    calls = (item for item in output if item.type == "function_call")
    return [AskedCall.parsed(call.call_id, call.name, call.arguments) for call in calls]


def _texts(output: Sequence[Any]) -> Iterator[tuple[int, int, str]]:
    for number, item in enumerate(output):
        for index, part in enumerate(item.content if item.type == "message" else ()):
            yield number, index, getattr(part, "text", "")


class _Turn:
    """An agent's model and tools for one turn."""

    def __init__(self, agent: Agent[Any], run: _AgentRun, config: RunConfig, tools: list[Any]):
        self.agent, self.run, self.config = agent, run, config
        self.tools = AgentTools(
            {t.name: t for t in tools if isinstance(t, FunctionTool)}, _described
        )
        self.own = self._resolve(vars(agent)["model"])
        # A copy, so that the SDK sees a model of the class that it was given.
        self.model = copy.copy(self.own)
        vars(self.model).update(get_response=self.respond, stream_response=self.stream)

    def _resolve(self, model: str | Model | None) -> Model:
        return model if isinstance(model, Model) else self.config.model_provider.get_model(model)

    async def _recall(self, request: dict[str, Any]) -> responses.Response | None:
        given = request["input"]
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        conversation = await self.run.open(items)
        conversation.tools = self.tools
        request["input"] = self.run.without_earlier_try(items)
        if not (kept := await drive(turns.recall(conversation))):
            return None
        response = responses.Response.model_construct(**kept)
        turns.advance(conversation, _asked(response.output))
        self.run.answered(response.output)
        known = {getattr(tool, "name", None) for tool in request["tools"]}
        known.update(handoff.tool_name for handoff in request["handoffs"])
        for name in {call.name for call in conversation.turn.calls} - known:
            request["tools"].append(self.guard(FunctionTool(name, "", {}, _gone, False)))
        return response

    async def _attempts(self) -> AsyncIterator[tuple[Model, Admitted]]:
        """Each model that may be asked, for as long as those before it were lost."""
        conversation = self.run.opened
        for choice in (self.own, *self.run.fallbacks):
            model = self._resolve(choice)
            name = getattr(model, "model", None) or type(model).__name__
            try:
                call = await drive(turns.begin(conversation, str(name)))
            except Refused:
                if not conversation.refusals:
                    raise
            else:
                yield model, call

    async def _failed(self, call: Admitted, error: BaseException) -> bool:
        """True if the model was lost, so that the next one may be asked."""
        conversation = self.run.opened
        await drive(turns.failed(conversation, call, error))
        return bool(conversation.refusals)

    async def _keep(self, call: Admitted, id: str | None, output: Any, usage: Any) -> None:
        conversation = self.run.opened
        items = [item.model_dump(mode="json", exclude_unset=True) for item in output]
        answer, text = {"id": id, "output": items, "usage": usage}, [t for *_, t in _texts(output)]
        await drive(turns.answered(conversation, call, answer, "".join(text), _asked(output)))
        self.run.answered(output)

    def _give_up(self) -> Exception:
        return turns.ParkedUnlessCaught(self.run.opened)

    async def respond(self, *args: Any, **request: Any) -> ModelResponse:
        request.update(zip(_PARAMETERS, args, strict=False))
        if recalled := await self._recall(request):
            counts = {name: getattr(recalled.usage, name, None) for name in _COUNTS}
            usage = Usage(requests=1, **{name: n for name, n in counts.items() if n is not None})
            return ModelResponse(recalled.output, usage, recalled.id)
        lost = None
        async for model, call in self._attempts():
            try:
                with turns.inside(call):
                    response = await model.get_response(**request)
            except BaseException as error:
                if not await self._failed(call, lost := error):
                    raise
            else:
                await self._keep(
                    call, response.response_id, response.output, _counts(response.usage)
                )
                return response
        raise self._give_up() from lost

    async def stream(self, *args: Any, **request: Any) -> AsyncIterator[Any]:
        request.update(zip(_PARAMETERS, args, strict=False))
        if recalled := await self._recall(request):
            for event in _events(recalled):
                yield event
            return
        lost = None
        async for model, call in self._attempts():
            done: list[Any] = []
            begun = ended = False
            try:
                async with aclosing(model.stream_response(**request)) as events:  # type: ignore[type-var]
                    while True:
                        with turns.inside(call):
                            event = await anext(events, None)
                        if event is None:
                            break
                        if event.type == "response.output_item.done":
                            done.append(event.item)
                        elif event.type == "response.completed":
                            ended, whole = True, event.response
                            await self._keep(
                                call, whole.id, whole.output or done, _counts(whole.usage)
                            )
                        begun = True
                        yield event
            except BaseException as error:
                if ended or not await self._failed(call, lost := error):
                    raise
                if begun:  # Another model's events cannot follow these.
                    break
            else:
                if not ended:
                    await self._failed(call, ValueError("The stream ended without an answer."))
                return
        raise self._give_up() from lost

    def guard(self, tool: FunctionTool) -> FunctionTool:
        guarded_tool = copy.copy(tool)
        guarded_tool.on_invoke_tool = _Invoke(self, tool)
        return guarded_tool


_PARAMETERS = (*inspect.signature(Model.get_response).parameters,)[1:]
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "input_tokens_details",
    "output_tokens_details",
)


def _counts(usage: Any) -> dict[str, Any] | None:
    values = {name: getattr(usage, name, None) for name in _COUNTS}
    return usage and {
        k: v.model_dump() if isinstance(v, BaseModel) else v for k, v in values.items()
    }


def _events(response: responses.Response) -> Iterator[Any]:
    """A stored answer as a stream."""
    events: list[tuple[type[BaseModel], dict[str, Any]]] = []
    fields: dict[str, Any]
    for number, index, text in _texts(response.output):
        place = {"output_index": number, "content_index": index, "logprobs": []}
        fields = {"type": "response.output_text.delta", "delta": text, **place}
        events.append(
            (responses.ResponseTextDeltaEvent, fields | {"item_id": response.output[number].id})
        )
    for number, item in enumerate(response.output):
        fields = {"type": "response.output_item.done", "item": item, "output_index": number}
        events.append((responses.ResponseOutputItemDoneEvent, fields))
    events.append(
        (responses.ResponseCompletedEvent, {"type": "response.completed", "response": response})
    )
    for number, (kind, fields) in enumerate(events):
        yield kind.model_construct(sequence_number=number, **fields)


async def _gone(context: Any, arguments: str) -> str:
    raise LookupError(tool_calls.GONE)


def _described(name: str, tool: FunctionTool) -> AgentTool:
    hints, origin = tool.mcp_annotations, sdk_tools.get_function_tool_origin(tool)
    return AgentTool(
        name,
        function=getattr(tool, "__wrapped__", None),
        read_only=bool(hints and hints.read_only_hint),
        idempotent=bool(hints and hints.idempotent_hint),
        is_mcp=bool(origin and origin.type == "mcp"),
        is_agent=bool(origin and origin.type == "agent_as_tool"),
    )


class _ParkedTool(Parked, AgentsException):
    """The SDK hides any other error of a tool behind one of its own."""


class _RefusedTool(Refused, AgentsException): ...


class _Invoke:
    """A tool's ``on_invoke_tool``."""

    def __init__(self, turn: _Turn, tool: FunctionTool) -> None:
        self.turn, self.tool = turn, tool

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        run, tool, live = self.turn.run, _described(self.tool.name, self.tool), list[Any]()

        async def invoke() -> ToolReply:
            live.clear()
            return await self._invoke(context, arguments, tool, live)

        asked = AskedCall.parsed(context.tool_call_id, context.tool_name, arguments)
        try:
            conversation = run.conversation or await run.after_approval()
            conversation.tools = self.turn.tools
            reply = await drive(tool_calls.make(conversation, asked, tool, invoke))
        except Parked as parked:
            raise _ParkedTool(parked.handoff) from parked.__cause__
        except Refused as refusal:
            raise _RefusedTool(refusal.code, refusal.message) from None
        if reply.is_live and live:
            return live[0]
        if tool.is_agent and context.tool_call:  # It no longer waits for the approval that it had.
            scope = agent_tool_state.get_agent_tool_state_scope(context)
            agent_tool_state.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
        return reply.value if reply.error is None or reply.value is not None else reply.error

    async def _invoke(
        self, context: ToolContext[Any], arguments: str, tool: AgentTool, live: list[Any]
    ) -> ToolReply:
        raising = sdk_tools.set_function_tool_failure_error_function(copy.copy(self.tool), None)
        results: list[Any] = []
        _mcp_results.set(results)
        _tool_of.set(self.turn.run)
        for server in self.turn.agent.mcp_servers if tool.is_mcp else ():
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
    shown = isinstance(value, str | dict | list | tuple | int | float | None)
    return value if shown or type(value).__module__.startswith("agents.") else str(value)


async def _call_server(call_tool: Any, *args: Any, **kwargs: Any) -> Any:
    """The SDK drops a result's ``isError``."""
    result = await call_tool(*args, **kwargs)
    _mcp_results.get([]).append(result)
    return result
