"""Guards a Pydantic AI agent: ``Agent(model, capabilities=[LameduckDurability()])``."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai import durable_exec as durable
from pydantic_ai import exceptions as errors
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, UserPromptPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema, to_json

from lameduck.effects.awaiting import drive
from lameduck.errors import Refused
from lameduck.runs import around
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import approvals, opening, prompts, tool_calls, turns
from lameduck.runs.agents.conversations import AskedCall, Conversation, session_for
from lameduck.runs.agents.prompts import Said
from lameduck.runs.agents.replies import AgentTool, AgentTools, ToolReply, error_text

__all__ = ["LameduckDurability"]

T = TypeVar("T")

_conversation: ContextVar[Conversation] = ContextVar("lameduck.pydantic_ai")
_RESPONSE = TypeAdapter(ModelResponse)
_ANYTHING = SchemaValidator(core_schema.any_schema())
_PAUSES = ("approval_required", "call_deferred", "run_cancelled")


class LameduckDurability(durable.BaseDurabilityCapability[Any]):
    """Makes each model turn and tool call of an agent a step of the run around it."""

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="Lameduck",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=durable.JSON_CODEC,
    )

    def __init__(self, *, models: Mapping[str, Model] | None = None) -> None:
        super().__init__(models=models, name="agent")

    @property
    def in_durable_context(self) -> bool:
        return around.session() is not None

    def get_durable_operation_backend(self) -> durable.DurableOperationBackend[Any]:
        return _Backend()

    def _bind_to_agent(self, agent: Any) -> None:
        """All tools go through one toolset, so they need no ids, and a run may add more."""
        self._relay = self._wrap_leaf_toolset(_Relay(id="lameduck"))

    def _bind_models(self, agent: Any) -> None:
        """No worker has to make the model again, so it may be given only when the agent is run."""
        stand_in: Any = SimpleNamespace(model=agent.model or "given at run time")
        super()._bind_models(stand_in)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        session = session_for("LameduckDurability")
        said = [one for message in ctx.messages for one in _said(message)]
        said += [] if ctx.prompt is None else [Said("user", _text(ctx.prompt))]
        conversation, _ = await drive(opening.open_conversation(session, said, _said_in))
        answers = (one for one in reversed(ctx.messages) if isinstance(one, ModelResponse))
        conversation.turn.calls = [*map(_asked, next(answers, ModelResponse([])).tool_calls)]
        if _is_waiting(ctx.messages, conversation.turn.calls):
            is_paused = conversation.turn.calls.__eq__
            await drive(approvals.carry_over(conversation, _asked_in, is_paused))
        token = _conversation.set(conversation)
        try:
            with turns.noting_errors(conversation):
                return await super().wrap_run(ctx, handler=handler)
        finally:
            _conversation.reset(token)

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        conversation = _conversation.get()
        if isinstance(error, Exception) and (parked := await drive(turns.give_up(conversation))):
            raise parked from error
        raise error

    def get_wrapper_model(self, model: Model) -> Model:
        """The base class's own wrapper would hold a stream back, and hide a fallback's models."""
        if isinstance(model, FallbackModel):
            each = copy.copy(model)
            each.models = [self.get_wrapper_model(one) for one in model.models]
            return each
        return _Turns(model)

    # Steps are keyed by place, so what the base class does to keep them in order is not needed.
    wrap_model_request = AbstractCapability.wrap_model_request
    before_model_request = AbstractCapability.before_model_request
    prepare_model_request = AbstractCapability.prepare_model_request
    before_node_run = AbstractCapability.before_node_run
    prepare_tools = AbstractCapability.prepare_tools
    prepare_output_tools = AbstractCapability.prepare_output_tools
    wrap_tool_execute = AbstractCapability.wrap_tool_execute

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        assert self._relay is not None
        return _Tools(toolset, self._relay)

    async def on_tool_validate_error(
        self, ctx: Any, *, call: ToolCallPart, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        """A redeploy may have changed the schema of a tool whose call is only replayed."""
        if tool_calls.was_made(_conversation.get(), _asked(call)):
            return call.args_as_dict()
        raise error


def _text(content: object) -> str:
    return content if isinstance(content, str) else to_json(content, bytes_mode="base64").decode()


def _said(message: ModelMessage) -> list[Said]:
    if isinstance(message, ModelResponse):
        return [prompts.by_model(message.text or "", map(_asked, message.tool_calls))]
    parts = (part for part in message.parts if isinstance(part, UserPromptPart))
    return [Said("user", _text(part.content)) for part in parts]


def _asked(call: ToolCallPart) -> AskedCall:
    return AskedCall.parsed(call.tool_call_id, call.tool_name, call.args)


def _said_in(answer: str) -> list[Said]:
    return _said(_RESPONSE.validate_json(answer))


def _asked_in(answer: str) -> list[AskedCall]:
    return [*_said_in(answer)[0].asked]


def _is_waiting(history: list[ModelMessage], calls: list[AskedCall]) -> bool:
    """Whether one of the calls that the history ends with has no result yet."""
    since = takewhile(lambda one: not isinstance(one, ModelResponse), reversed(history))
    ended = {getattr(part, "tool_call_id", None) for one in since for part in one.parts}
    return any(call.id not in ended for call in calls)


def _function_calls(response: ModelResponse, parameters: ModelRequestParameters) -> list[AskedCall]:
    outputs = {tool.name for tool in parameters.output_tools}
    return [_asked(call) for call in response.tool_calls if call.tool_name not in outputs]


class _Turns(WrapperModel):
    """A model whose answers are steps."""

    async def __aenter__(self) -> "_Turns":
        return self  # The agent has entered the model itself.

    async def __aexit__(self, *_: object) -> None: ...

    async def request(self, messages: Any, model_settings: Any, parameters: Any) -> ModelResponse:
        if recalled := await self._recall(parameters):
            return recalled
        send = partial(self.wrapped.request, messages, model_settings, parameters)
        call, response = await self._ask(send)
        await self._keep(call, response, parameters)
        return response

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        if recalled := await self._recall(parameters):
            prepared = self.wrapped.prepare_request(model_settings, parameters)[1]
            yield CompletedStreamedResponse(
                recalled, model_request_parameters=prepared, replay_events=True
            )
            return
        stack = AsyncExitStack()
        live = partial(
            self.wrapped.request_stream, messages, model_settings, parameters, run_context
        )
        call, stream = await self._ask(lambda: stack.enter_async_context(live()))
        try:
            async with stack:
                yield stream
        except BaseException as error:
            await drive(turns.failed(_conversation.get(), call, error))
            raise
        await self._keep(call, stream.get(), parameters)

    async def _recall(self, parameters: ModelRequestParameters) -> ModelResponse | None:
        conversation = _conversation.get()
        if (answer := await drive(turns.recall(conversation))) is None:
            return None
        response = _RESPONSE.validate_json(answer)
        asked = _function_calls(response, parameters)
        turns.advance(conversation, asked, last=_is_last(response, asked))
        return response

    async def _ask(self, send: Callable[[], Awaitable[T]]) -> tuple[Admitted, T]:
        conversation = _conversation.get()
        while True:
            try:
                call = await drive(turns.begin(conversation, self.model_name))
            except Refused as refusal:
                if not conversation.refusals:
                    raise
                # What the framework falls back on.
                raise errors.ModelAPIError(self.model_name, str(refusal)) from refusal
            try:
                with turns.Inside(call):
                    return call, await send()
            except BaseException as error:
                if not await drive(turns.failed(conversation, call, error)):
                    raise

    async def _keep(self, call: Admitted, response: ModelResponse, parameters: Any) -> None:
        answer = _RESPONSE.dump_json(response).decode()
        asked = _function_calls(response, parameters)
        text, asking = response.text or "", partial(_asking, response)
        conversation, last = _conversation.get(), _is_last(response, asked)
        await drive(
            turns.answered(conversation, call, answer, text, asked, asking=asking, last=last)
        )


def _is_last(response: ModelResponse, asked: list[AskedCall]) -> bool:
    return not asked or len(asked) < len(response.tool_calls)


def _asking(dropped: ModelResponse, calls: list[AskedCall]) -> str:
    parts = [ToolCallPart(one.name, dict(one.arguments), str(one.id)) for one in calls]
    response = ModelResponse(parts, usage=dropped.usage, model_name=dropped.model_name)
    return _RESPONSE.dump_json(response).decode()


@dataclass(kw_only=True)
class _Relayed(ToolsetTool[Any]):
    """One call on its way through the framework's durable toolset."""

    call: Callable[[RunContext[Any]], Awaitable[Any]]
    raised: Exception | None = None


@dataclass
class _Tools(WrapperToolset[Any]):
    relay: AbstractToolset[Any]
    listed: dict[str, ToolsetTool[Any]] = field(default_factory=dict)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """A tool that has gone since is stood in for while its calls are replayed."""
        self.listed = tools = await self.wrapped.get_tools(ctx)
        conversation = _conversation.get(None)
        if conversation is None:
            return tools
        conversation.tools = AgentTools(tools, _described)
        replayed = await drive(turns.upcoming(conversation)) if conversation.past else set()
        for name in replayed - tools.keys():
            gone = ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(name=name),
                max_retries=1,
                args_validator=_ANYTHING,
            )
            tools = {**tools, name: gone}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        async def call(ctx: RunContext[Any]) -> Any:
            if name not in self.listed:
                raise errors.ToolFailed(tool_calls.GONE)
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        _conversation.get().tools = AgentTools(self.listed, _described)
        if tool.tool_def.durable is False:
            return await call(ctx)
        relayed = _Relayed(
            toolset=self,
            tool_def=tool.tool_def,
            max_retries=tool.max_retries,
            args_validator=tool.args_validator,
            call=call,
        )
        return await self.relay.call_tool(name, tool_args, ctx, relayed)


class _Relay(FunctionToolset[Any]):
    async def call_tool(self, name: str, tool_args: Any, ctx: RunContext[Any], tool: Any) -> Any:
        try:
            return await tool.call(ctx)
        except (errors.ApprovalRequired, errors.CallDeferred, errors.RunCancelled):
            raise
        except (errors.UserError, errors.UsageLimitExceeded):
            raise
        except Exception as error:
            tool.raised = error
            # A second ModelRetry in a row ends the run, and that is how MCP's errors are raised.
            if isinstance(error, errors.ModelRetry) and _is_mcp(tool):
                raise errors.ToolFailed(error.message) from error
            if isinstance(error, errors.ModelRetry | errors.ToolFailed):
                raise
            raise errors.ToolFailed(error_text(error)) from error


def _is_mcp(tool: ToolsetTool[Any]) -> bool:
    return {"meta", "annotations"} <= (tool.tool_def.metadata or {}).keys()


def _described(name: str, tool: ToolsetTool[Any]) -> AgentTool:
    hints, source = tool.tool_def.annotations, tool
    while hasattr(source, "source_tool"):
        source = source.source_tool
    schema = getattr(getattr(source, "call_func", None), "__self__", None)
    return AgentTool(
        name,
        function=getattr(schema, "function", None),
        read_only=bool(hints and hints.read_only),
        idempotent=bool(hints and hints.idempotent),
        is_mcp=_is_mcp(tool),
    )


class _Backend(durable.DurableOperationBackend[Any]):
    def bind(self, operation: durable.DurableOperation[Any, Any, Any]) -> Any:
        is_tool = isinstance(operation.operation_id, durable.ToolsetCallToolId)
        return partial(_call_tool if is_tool else _operate, operation)

    def config_for_tool(self, operation: Any, *, tool: Any, tool_name: str) -> Any | Literal[False]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


async def _call_tool(operation: Any, params: Any, *, config: object = None) -> Any:
    conversation, relayed = _conversation.get(), params.tool
    tool = conversation.tools.get(params.name) or AgentTool(params.name)
    live: Any = None

    async def invoke() -> ToolReply:
        nonlocal live
        relayed.raised = None
        with durable.durable_unit_scope():
            live = await operation.handler(params)
        value = getattr(live, "result", None)
        if type(value) is str and not live.side_effects:
            return ToolReply(value, text=value)
        try:
            kept = operation.result_codec.dump(live)
        except ValueError:  # It has no JSON form, as bytes may not. The call has worked even so.
            return ToolReply(value)
        if live.kind == "tool_return" and not live.side_effects:
            return ToolReply(
                value if tool.has_undo or type(value) in (bytes, float) else kept["result"]
            )
        return ToolReply(
            value=kept.pop("result", None),
            error=kept.get("message"),
            extra=kept,
            cause=relayed.raised,
            pause=live.kind in _PAUSES,
        )

    asked = conversation.turn.asked(params.ctx.tool_call_id, params.name, params.tool_args)
    reply = await drive(tool_calls.make(conversation, asked, tool, invoke))
    if reply.is_live:
        return live
    if reply.error is None:
        return operation.result_codec.load(
            {"kind": "tool_return", "result": reply.value, **(reply.extra or {})}
        )
    return operation.result_codec.load(
        reply.extra or {"kind": "tool_failed", "message": reply.error}
    )


async def _operate(operation: Any, params: Any, *, config: object = None) -> Any:
    """A capability's own durable operation. The framework has it be safe to repeat."""
    live: list[Any] = []

    async def perform() -> Any:
        with durable.durable_unit_scope():
            live.append(await operation.handler(params))
        return operation.result_codec.dump(live[-1])

    named = operation.operation_id
    name, within = f"{named.capability_id}.{named.operation}", params.run_context.tool_call_id
    kept = await drive(tool_calls.aside(_conversation.get(), name, within, perform))
    return live[-1] if live else operation.result_codec.load(kept)
