"""Guards a LangChain agent: ``create_agent(model, tools, middleware=[LameduckMiddleware()])``."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from functools import wraps
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, msg_content_output
from langgraph.types import Command
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from lameduck.core.steps import State
from lameduck.effects import awaiting, blocking
from lameduck.effects.flow import CallFunction, Flow, Result, context, poll
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import opening, tool_calls, turns
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation, session_for
from lameduck.runs.agents.opening import Said
from lameduck.runs.agents.replies import AgentTool, AgentTools, ToolReply, error_text

__all__ = ["LameduckMiddleware"]

_NAME = "LameduckMiddleware"


class _State(AgentState[Any]):
    lameduck: NotRequired[Annotated[list[Any], PrivateStateAttr, lambda _, latest: latest]]
    """The run, conversation and turn that a checkpoint was made at."""


class LameduckMiddleware(AgentMiddleware[_State, Any, Any]):
    """Makes each model turn and tool call of an agent a step of the run around it."""

    state_schema = _State

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return blocking.drive(_open(state))

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return await awaiting.drive(_open(state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return blocking.drive(_turn(request, handler, _Models))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await awaiting.drive(_turn(request, handler, _AsyncModels))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        call = _Call(request, handler)
        return blocking.drive(call.make(lambda: blocking.drive(call.invoke())))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        async def invoke() -> ToolReply:
            return await awaiting.drive(call.invoke())

        call = _Call(request, handler)
        return await awaiting.drive(call.make(invoke))


def _asked(message: BaseMessage) -> list[AskedCall]:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return [AskedCall(call["id"], call["name"], call["args"]) for call in calls]


def _said(message: BaseMessage) -> Said:
    if isinstance(message, AIMessage):
        return opening.by_model(message.text, _asked(message))
    if not isinstance(message, HumanMessage):
        return Said("other", "")
    if isinstance(message.content, str):
        return Said("user", message.content)
    # A content block is given a new id each time that it is made.
    blocks = [{**one, "id": None} if isinstance(one, dict) else one for one in message.content]
    return Said("user", to_json(blocks, bytes_mode="base64").decode())


def _place(conversation: Conversation) -> dict[str, Any]:
    return {"lameduck": [conversation.session.nonce, conversation.number, conversation.turn.number]}


def _open(state: _State) -> Flow[dict[str, Any]]:
    messages, session = state["messages"], session_for(_NAME)
    conversation, left_out = yield from opening.open_conversation(session, [*map(_said, messages)])
    removals = [RemoveMessage(id=str(messages[n].id)) for n in left_out]
    return _place(conversation) | ({"messages": removals} if removals else {})


def _conversation_at(state: Any, tools: Iterable[Any]) -> Flow[Conversation]:
    """A checkpointer may resume the graph at any node, in a later entry or in another run."""
    session = session_for(_NAME)
    nonce, number, turn = state.get("lameduck") or (None, 0, 0)
    if nonce != session.nonce:
        return (yield from _taken_over(state["messages"]))
    conversation = yield from opening.at(session, number)
    if conversation.turn.number < turn:
        conversation.tools = conversation.tools or _by_name(tools)
        failed = any(step.state == State.FAILED for step in conversation.past.values())
        passed = []
        for earlier in range(1 if failed else turn, turn + 1):
            kept = yield from turns.answer_of(conversation, earlier)
            messages = messages_from_dict(kept[0]) if kept else reversed(state["messages"])
            last = next(message for message in messages if isinstance(message, AIMessage))
            passed.append(AgentTurn(earlier, _asked(last)))
        yield from tool_calls.catch_up(conversation, passed)
    return conversation


def _taken_over(messages: list[BaseMessage]) -> Flow[Conversation]:
    """The conversation that goes on from a checkpoint which another run made."""
    session = session_for(_NAME)
    last = next((one for one in reversed(messages) if isinstance(one, AIMessage)), messages[-1])
    shared, key, mine = session.active.agents, f"after {last.id}", list[Conversation]()
    opened: list[Conversation] = shared.setdefault(key, mine)
    if opened is mine:
        try:
            conversation, _ = yield from opening.open_conversation(session, [*map(_said, messages)])
        except BaseException:
            del shared[key]
            raise
        conversation.turn.calls = _asked(last)
        opened.append(conversation)
    yield from poll(lambda: opened or shared.get(key) is not opened, math.inf)
    return opened[0] if opened else (yield from _taken_over(messages))


class _Models(BaseCallbackHandler):
    """Admits each model that is tried for a turn, wherever a fallback's middleware stands."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.call: Admitted | None = None
        self.error: BaseException | None = None

    def admit(self, metadata: dict[str, Any] | None = None, **details: Any) -> Flow[None]:
        yield from self.close(self.error)
        kind = details.get("invocation_params", {}).get("_type", "unnamed")
        name = (metadata or {}).get("ls_model_name") or kind
        self.call = yield from turns.begin(self.conversation, name)
        context.set(self.call)

    def close(self, error: BaseException | None) -> Flow[bool]:
        """End the request that gave no answer. True if it is to be made again."""
        call, self.call, self.error = self.call, None, None
        error = error or ValueError("Its answer was not used.")
        return call is not None and (yield from turns.failed(self.conversation, call, error))

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> Any:
        blocking.drive(self.admit(**details))

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        self.error = error


class _AsyncModels(_Models):
    async def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> Any:
        await awaiting.drive(self.admit(**details))


_models: ContextVar[_Models | None] = ContextVar("lameduck.langchain", default=None)
register_configure_hook(_models, inheritable=True)
# LangChain would log each model that is held back as a fault of the callback.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: (
        not isinstance(record.args, tuple)
        or record.args[:1] not in (("_Models",), ("_AsyncModels",))
    )
)


def _turn(request: ModelRequest[Any], handler: Any, watcher: type[_Models]) -> Flow[Any]:
    conversation = yield from _conversation_at(request.state, request.tools)
    conversation.tools = _by_name(request.tools)
    if kept := (yield from turns.recall(conversation)):
        response = ModelResponse(messages_from_dict(kept[0]), _structured(request, kept[1]))
        turns.advance(conversation, _asked(response.result[0]))
    else:
        response = yield from _ask(request, handler, watcher(conversation))
    return ExtendedModelResponse(response, Command(update=_place(conversation)))


def _structured(request: ModelRequest[Any], kept: Any) -> Any:
    schema: Any = getattr(request.response_format, "schema", None)
    plain = kept is None or schema is None or isinstance(schema, dict)
    return kept if plain else TypeAdapter(schema).validate_python(kept)


def _ask(request: ModelRequest[Any], handler: Any, models: _Models) -> Flow[ModelResponse[Any]]:
    conversation, token = models.conversation, _models.set(models)
    try:
        result: Result = yield CallFunction(handler, (request,), {}, context.get())
    finally:
        _models.reset(token)
    if result.error or models.error:  # A middleware may have made a message of the error.
        again = yield from models.close(result.error or models.error)
        if again:
            return (yield from _ask(request, handler, models))
    if conversation.refusals and not models.call and isinstance(result.error, Exception | None):
        raise turns.ParkedUnlessCaught(conversation) from result.error
    response: ModelResponse[Any] = result.unwrap()
    call = models.call or (yield from turns.begin(conversation, "unnamed"))
    message, structured = response.result[0], response.structured_response
    answer = [messages_to_dict(response.result), to_jsonable_python(structured, by_alias=True)]
    last = structured is not None and len(_asked(message)) < len(response.result)
    yield from turns.answered(
        conversation, call, answer, str(message.text), _asked(message), asking=_asking, last=last
    )
    return response


def _asking(calls: list[AskedCall]) -> list[Any]:
    asked = [{"id": one.id, "name": one.name, "args": one.arguments} for one in calls]
    return [messages_to_dict([AIMessage("", tool_calls=asked)]), None]


def _by_name(tools: Iterable[Any]) -> AgentTools:
    return AgentTools({one.name: one for one in tools if isinstance(one, BaseTool)}, _described)


def _described(name: str, tool: BaseTool | None) -> AgentTool:
    mcp = (getattr(tool, "metadata", None) or {}).get("mcp")
    hints = (mcp or {}).get("tool", {}).get("annotations", {})
    return AgentTool(
        name,
        function=getattr(tool, "coroutine", None) or getattr(tool, "func", None),
        read_only=bool(hints.get("read_only_hint") or hints.get("readOnlyHint")),
        idempotent=bool(hints.get("idempotent_hint") or hints.get("idempotentHint")),
        is_mcp=mcp is not None,
        is_last=bool(tool and tool.return_direct),
    )


class _Call:
    """One tool call."""

    def __init__(self, request: ToolCallRequest, handler: Callable[..., Any | Awaitable[Any]]):
        self.request, self.handler, call = request, handler, request.tool_call
        self.asked = AskedCall(call["id"], call["name"], call["args"])
        self.tool = _described(call["name"], request.tool)
        self.live: Any = None
        self.returned: Any = None
        self.handled: Exception | None = None

    def make(self, invoke: Callable[[], Any]) -> Flow[Any]:
        conversation = yield from _conversation_at(self.request.state, self.request.runtime.tools)
        conversation.tools = conversation.tools or _by_name(self.request.runtime.tools)
        reply = yield from tool_calls.make(conversation, self.asked, self.tool, invoke)
        if reply.pause and reply.cause:
            raise reply.cause
        if reply.is_live and self.live is not None:
            return self.live
        if reply.extra is not None:
            return reply.extra
        return ToolMessage(
            msg_content_output(reply.value) if reply.error is None else reply.error,  # type: ignore[arg-type]
            name=self.asked.name,
            tool_call_id=self.asked.id,
            status="success" if reply.error is None else "error",
        )

    def invoke(self) -> Flow[ToolReply]:
        self.live = self.handled = None
        result: Result = yield CallFunction(self.handler, (self._watched(),), {}, context.get())
        if isinstance(error := result.error, Exception):
            paused = isinstance(error, GraphBubbleUp)
            return ToolReply(error=error_text(error), cause=error, pause=paused)
        self.live = message = result.unwrap()
        if not isinstance(message, ToolMessage):
            return ToolReply(extra=message)
        plain = isinstance(message.content, str) and message.artifact is None
        extra, text = None if plain else message, str(message.text)
        if message.status == "error":
            return ToolReply(error=text, extra=extra, cause=self.handled)
        if self.tool.has_undo:
            return ToolReply(self.returned)
        return ToolReply(text, extra=extra, text=text)

    def _watched(self) -> ToolCallRequest:
        """LangChain makes text of a result, which an undo needs, and of errors that it handles."""
        tool, watchers = self.request.tool, dict[str, Any]()
        if tool and callable(handle := tool.handle_tool_error):

            def note_error(error: Any) -> Any:
                self.handled = error
                return handle(error)

            watchers["handle_tool_error"] = note_error
        if self.tool.has_undo and (function := self.tool.function):

            @wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                self.returned = function(*args, **kwargs)
                return self.returned

            async def call_async(*args: Any, **kwargs: Any) -> Any:
                self.returned = await function(*args, **kwargs)
                return self.returned

            is_async = getattr(tool, "coroutine", None) is not None
            watchers |= {"coroutine": wraps(function)(call_async)} if is_async else {"func": call}
        if not (tool and watchers):
            return self.request
        return self.request.override(tool=tool.model_copy(update=watchers))
