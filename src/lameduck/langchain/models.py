"""A model's turn, as a step."""

import logging
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tracers.context import register_configure_hook
from langgraph.types import Command
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from lameduck.effects import awaiting, blocking
from lameduck.effects.flow import CallFunction, Flow, Result, context
from lameduck.langchain.state import asked_in, by_name, conversation_at, place_of, put_back, shown
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import turns
from lameduck.runs.agents.conversations import AskedCall, Conversation


class ModelWatcher(BaseCallbackHandler):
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


class AsyncModelWatcher(ModelWatcher):
    async def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> Any:
        await awaiting.drive(self.admit(**details))


_models: ContextVar[ModelWatcher | None] = ContextVar("lameduck.langchain", default=None)
register_configure_hook(_models, inheritable=True)
# LangChain would log each model or call that is held back as a fault of the callback.
logging.getLogger("langchain_core.callbacks.manager").addFilter(
    lambda record: (
        not isinstance(record.args, tuple)
        or record.args[:1] not in (("ModelWatcher",), ("AsyncModelWatcher",), ("_Tries",))
    )
)


def take_turn(request: ModelRequest[Any], handler: Any, watcher: type[ModelWatcher]) -> Flow[Any]:
    conversation = yield from conversation_at(request.state, request.tools)
    conversation.tools = by_name(request.tools)
    with turns.noting_errors(conversation):
        if kept := (yield from turns.recall(conversation)):
            response = ModelResponse(messages_from_dict(kept[0]), _structured(request, kept[1]))
            turns.advance(conversation, asked_in(response.result[0]), last=_is_last(response))
            update = put_back(conversation, request.state["messages"], response.result[0])
        else:
            if (messages := shown(conversation, request.messages)) is not request.messages:
                request = request.override(messages=messages)
            response, update = (yield from _ask(request, handler, watcher(conversation))), {}
    return ExtendedModelResponse(response, Command(update=place_of(conversation) | update))


def _structured(request: ModelRequest[Any], kept: Any) -> Any:
    schema: Any = getattr(request.response_format, "schema", None)
    plain = kept is None or schema is None or isinstance(schema, dict)
    return kept if plain else TypeAdapter(schema).validate_python(kept)


def _ask(
    request: ModelRequest[Any], handler: Any, models: ModelWatcher
) -> Flow[ModelResponse[Any]]:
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
    last = _is_last(response)
    yield from turns.answered(
        conversation, call, answer, str(message.text), asked_in(message), asking=_asking, last=last
    )
    return response


def _is_last(response: ModelResponse[Any]) -> bool:
    return response.structured_response is not None or not asked_in(response.result[0])


def _asking(calls: list[AskedCall]) -> list[Any]:
    asked = [{"id": one.id, "name": one.name, "args": one.arguments} for one in calls]
    return [messages_to_dict([AIMessage("", tool_calls=asked)]), None]
