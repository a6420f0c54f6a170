"""An agent's model, whose turns are steps."""

import copy
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

from agents import Model, ModelResponse
from agents.models import get_default_model_settings
from agents.usage import Usage
from openai.types import responses
from pydantic import BaseModel

from lameduck.effects.awaiting import drive
from lameduck.errors import Refused
from lameduck.openai_agents.tools import GuardedTools
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import owed, turns
from lameduck.runs.agents.conversations import AskedCall, Conversation

_PARAMETERS = (*inspect.signature(Model.get_response).parameters,)[1:]
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "input_tokens_details",
    "output_tokens_details",
)
_RUN_HERE = ("function", "computer", "custom_tool", "shell", "local_shell", "apply_patch")

current_turn: ContextVar["GuardedModel | None"] = ContextVar("lameduck.openai_agents", default=None)


def _is_last(output: Sequence[Any]) -> bool:
    """A call that the vendor ran has its output in the same answer."""
    answered = {getattr(item, "call_id", None) for item in output if item.type.endswith("_output")}
    calls = (item for item in output if item.type.removesuffix("_call") in _RUN_HERE)
    return all(call.call_id in answered for call in calls)


def _asked(output: Sequence[Any]) -> list[AskedCall]:
    calls = (item for item in output if item.type == "function_call")
    return [AskedCall.parsed(call.call_id, call.name, call.arguments) for call in calls]


def _texts(output: Sequence[Any]) -> Iterator[tuple[int, int, str]]:
    for number, item in enumerate(output):
        for index, part in enumerate(item.content if item.type == "message" else ()):
            yield number, index, getattr(part, "text", "")


class GuardedModel:
    """An agent's model for one turn, with the fallbacks behind it."""

    def __init__(self, tools: GuardedTools) -> None:
        self.tools, self.agent, self.run = tools, tools.agent, tools.run
        self.selected = vars(self.run.config)["model"] or vars(self.agent)["model"]
        self.own = self._resolve(self.selected)
        self.is_asked = False
        self.takes_defaults = False
        """The run's config names the model, and the agent's settings are only defaults."""
        self._asking = self.own
        self._left: list[str | Model] = []
        # A copy, so that the SDK sees a model of the class that it was given.
        self.model = copy.copy(self.own)
        vars(self.model).update(get_response=self.respond, stream_response=self.stream)

    def _resolve(self, model: str | Model | None) -> Model:
        return (
            model if isinstance(model, Model) else self.run.config.model_provider.get_model(model)
        )

    async def _open(self, request: dict[str, Any]) -> Conversation:
        self.is_asked, given = True, request["input"]
        if self.takes_defaults:
            own = self.own.get_default_model_settings() if "/" in self.selected else None
            defaults = own or get_default_model_settings(self.selected)
            request["model_settings"] = defaults.resolve(request["model_settings"])
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        conversation = await self.run.open(items)
        conversation.tools = self.tools.described
        request["input"] = self.run.without_earlier_try(items)
        if request.get("previous_response_id") or request.get("conversation_id"):
            # The vendor keeps the history, and has not seen the calls that were asked for again.
            request["input"] = [*_items(owed.asked_again(conversation)), *request["input"]]
        return conversation

    async def _recall(self, request: dict[str, Any]) -> responses.Response | None:
        conversation = self.run.opened
        if not (kept := await drive(turns.recall(conversation))):
            return None
        response = responses.Response.model_construct(**kept)
        turns.advance(conversation, _asked(response.output), last=_is_last(response.output))
        self.run.answered(response.output)
        known = {getattr(tool, "name", None) for tool in request["tools"]}
        known.update(handoff.tool_name for handoff in request["handoffs"])
        for name in {call.name for call in conversation.turn.calls} - known:
            request["tools"].append(self.tools.stand_in(name))
        return response

    async def _admit_next(self) -> Admitted | None:
        """The next model that may be asked, now that those before it were lost."""
        conversation = self.run.opened
        while self._left:
            self._asking = model = self._resolve(self._left.pop(0))
            name = getattr(model, "model", None) or type(model).__name__
            try:
                return await drive(turns.begin(conversation, str(name)))
            except Refused:
                if not conversation.refusals:
                    raise
        return None

    async def _failed(self, call: Admitted, error: BaseException) -> bool:
        """True if the model was lost, so that it or the next one may be asked."""
        conversation = self.run.opened
        if await drive(turns.failed(conversation, call, error)):
            self._left.insert(0, self._asking)
        return bool(conversation.refusals)

    async def _keep(self, call: Admitted, id: str | None, output: Any, usage: Any) -> None:
        conversation = self.run.opened
        items = [item.model_dump(mode="json", exclude_unset=True) for item in output]
        answer, text = {"id": id, "output": items, "usage": usage}, [t for *_, t in _texts(output)]
        asked, asking = _asked(output), partial(_asking, id, usage)
        await drive(
            turns.answered(
                conversation,
                call,
                answer,
                "".join(text),
                asked,
                asking=asking,
                last=_is_last(output),
            )
        )
        self.run.answered(output)

    async def respond(self, *args: Any, **request: Any) -> ModelResponse:
        request.update(zip(_PARAMETERS, args, strict=False))
        with turns.noting_errors(await self._open(request)):
            return await self._respond(request)

    async def _respond(self, request: dict[str, Any]) -> ModelResponse:
        if recalled := await self._recall(request):
            counts = {name: getattr(recalled.usage, name, None) for name in _COUNTS}
            usage = Usage(requests=1, **{name: n for name, n in counts.items() if n is not None})
            return ModelResponse(recalled.output, usage, recalled.id)
        lost, self._left = None, [self.own, *self.run.fallbacks]
        while call := await self._admit_next():
            try:
                with turns.Inside(call):
                    response = await self._asking.get_response(**request)
            except BaseException as error:
                if not await self._failed(call, lost := error):
                    raise
            else:
                await self._keep(
                    call, response.response_id, response.output, _counts(response.usage)
                )
                return response
        raise turns.ParkedUnlessCaught(self.run.opened) from lost

    async def stream(self, *args: Any, **request: Any) -> AsyncIterator[Any]:
        request.update(zip(_PARAMETERS, args, strict=False))
        with turns.noting_errors(await self._open(request)):
            async with aclosing(self._stream(request)) as events:
                async for event in events:
                    yield event

    async def _stream(self, request: dict[str, Any]) -> AsyncGenerator[Any, None]:
        if recalled := await self._recall(request):
            for event in _events(recalled):
                yield event
            return
        lost, self._left = None, [self.own, *self.run.fallbacks]
        while call := await self._admit_next():
            done: list[Any] = []
            begun = ended = False
            try:
                async with aclosing(self._asking.stream_response(**request)) as events:  # type: ignore[type-var]
                    while True:
                        with turns.Inside(call):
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
        raise turns.ParkedUnlessCaught(self.run.opened) from lost


def _asking(id: str | None, usage: Any, calls: list[AskedCall]) -> dict[str, Any]:
    return {"id": id, "output": _items(calls), "usage": usage}


def _items(calls: list[AskedCall]) -> list[dict[str, Any]]:
    return [
        {"type": "function_call", "call_id": one.id, "name": one.name}
        | {"arguments": json.dumps(one.arguments)}
        for one in calls
    ]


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
