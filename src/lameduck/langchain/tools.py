"""A tool's call, as a step."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    ToolMessage,
)
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest, msg_content_output

from lameduck.effects.flow import CallFunction, Flow, Result, context
from lameduck.langchain.state import by_name, conversation_at, described
from lameduck.runs.agents import tool_calls
from lameduck.runs.agents.conversations import AskedCall
from lameduck.runs.agents.replies import ToolReply, error_text


class _Repeated(GraphBubbleUp):
    """Of a kind that LangChain's middleware lets through."""


class _Tries(BaseCallbackHandler):
    """Sees how the tool itself ends, beneath any middleware that catches errors or tries again."""

    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = True

    def __init__(self, call_id: str | None, *, once: bool) -> None:
        self._call_id, self._once, self._run = call_id, once, None
        self.ended: Result | None = None

    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        if details.get("tool_call_id") == self._call_id and not self._run:
            if self.ended and self._once:
                raise _Repeated
            self._run = details["run_id"]

    def on_tool_end(self, output: Any, **details: Any) -> None:
        if details["run_id"] == self._run:
            self._run, self.ended = None, Result(output)

    def on_tool_error(self, error: BaseException, **details: Any) -> None:
        if details["run_id"] == self._run:
            self._run, self.ended = None, Result(error=error)


_tries: ContextVar[_Tries | None] = ContextVar("lameduck.langchain.tools", default=None)
register_configure_hook(_tries, inheritable=False)


class GuardedCall:
    """One tool call."""

    def __init__(self, request: ToolCallRequest, handler: Callable[..., Any | Awaitable[Any]]):
        self.request, self.handler, call = request, handler, request.tool_call
        self.asked = AskedCall(call["id"], call["name"], call["args"])
        self.tool = described(call["name"], request.tool)
        self.live: Any = None
        self.returned: Any = None
        self.handled: Exception | None = None

    def make(self, invoke: Callable[[], Any]) -> Flow[Any]:
        conversation = yield from conversation_at(self.request.state, self.request.runtime.tools)
        conversation.tools = conversation.tools or by_name(self.request.runtime.tools)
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
        tries = _Tries(self.asked.id, once=self.tool.as_tool().effect == "write")
        is_innermost = getattr(self.handler, "__module__", None) == ToolCallRequest.__module__
        token = _tries.set(None if is_innermost else tries)
        try:
            result: Result = yield CallFunction(self.handler, (self._watched(),), {}, context.get())
        finally:
            _tries.reset(token)
        if tries.ended and isinstance(result.error, _Repeated):
            result = tries.ended
        cause = (tries.ended and tries.ended.error) or self.handled
        if isinstance(error := result.error, Exception):
            paused = isinstance(error, GraphBubbleUp)
            return ToolReply(
                error=error_text(error), cause=error if paused else cause or error, pause=paused
            )
        self.live = message = result.unwrap()
        if not isinstance(message, ToolMessage):
            return ToolReply(error=error_text(cause) if cause else None, extra=message, cause=cause)
        plain = isinstance(message.content, str) and message.artifact is None
        extra, text = None if plain else message, str(message.text)
        if message.status == "error" or cause:
            return ToolReply(error=text, extra=extra, cause=cause)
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
