"""What a graph's state says: which conversation it holds, and how far that has come."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, NotRequired
from uuid import uuid4

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    messages_from_dict,
)
from langchain_core.tools import BaseTool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from pydantic_core import to_json

from lameduck.core.steps import State
from lameduck.effects.flow import Flow, poll
from lameduck.runs.agents import opening, prompts, tool_calls, turns
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation, session_for
from lameduck.runs.agents.prompts import Said
from lameduck.runs.agents.replies import AgentTool, AgentTools

_NAME = "LameduckMiddleware"
_COPY = "lameduck-copy-"
"""Begins the id of an old answer's copy."""


class GuardedState(AgentState[Any]):
    lameduck: NotRequired[Annotated[list[Any], PrivateStateAttr, lambda _, latest: latest]]
    """The run, conversation and turn that a checkpoint was made at."""


def asked_in(message: BaseMessage) -> list[AskedCall]:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return [AskedCall(call["id"], call["name"], call["args"]) for call in calls]


def _said(message: BaseMessage) -> Said:
    if isinstance(message, AIMessage) and not _is_copy(message):
        return prompts.by_model(message.text, asked_in(message))
    if not isinstance(message, HumanMessage):
        return Said("other", "")
    if isinstance(message.content, str):
        return Said("user", message.content)
    # A content block is given a new id each time that it is made.
    blocks = [{**one, "id": None} if isinstance(one, dict) else one for one in message.content]
    return Said("user", to_json(blocks, bytes_mode="base64").decode())


def _said_in(answer: list[Any]) -> list[Said]:
    return [*map(_said, messages_from_dict(answer[0]))]


def _is_copy(message: BaseMessage) -> bool:
    return str(message.id).startswith(_COPY)


def place_of(conversation: Conversation) -> dict[str, Any]:
    return {"lameduck": [conversation.session.nonce, conversation.number, conversation.turn.number]}


class _Later(NamedTuple):
    """The ids of the messages that came after a conversation's earlier try."""

    ids: set[str | None]
    are_hidden: bool


def open_in(state: GuardedState) -> Flow[dict[str, Any]]:
    """A graph goes by its last messages, so an earlier try is taken off and replayed at the end."""
    messages, session = state["messages"], session_for(_NAME)
    said = [*map(_said, messages)]
    conversation, earlier = yield from opening.open_conversation(session, said, _said_in)
    session.active.agents.pop((_Later, conversation.number), None)
    if earlier is None:
        return place_of(conversation)
    left_out = messages[earlier.answers.start :]
    if not earlier.is_alone:
        left_out = messages[earlier.prompt.start : earlier.answers.stop]
        later = {one.id for one in messages[earlier.answers.stop : earlier.again.start]}
        session.active.agents[_Later, conversation.number] = _Later(later, not earlier.has_moved)
    ids = {str(one.id) for one in (*left_out, *filter(_is_copy, messages))}
    return place_of(conversation) | {"messages": [RemoveMessage(id=one) for one in ids]}


def shown(conversation: Conversation, messages: list[Any]) -> list[Any]:
    """The model goes on with the conversation that it had."""
    later = conversation.session.active.agents.get((_Later, conversation.number))
    if later is None or not later.are_hidden:
        return messages
    return [one for one in messages if one.id not in later.ids]


def put_back(conversation: Conversation, thread: list[Any], answer: BaseMessage) -> dict[str, Any]:
    """A conversation that was only replayed returns to its place.

    A copy of its answer ends the thread, since that is where the program looks for it.
    """
    later = conversation.session.active.agents.get((_Later, conversation.number))
    places = [n for n, one in enumerate(thread) if one.id in later.ids] if later else []
    goes_on = asked_in(answer) or conversation.answered_before(conversation.turn.number + 1)
    if goes_on or not places:
        return {}
    start, end = places[0], places[-1] + 1
    copy = answer.model_copy(update={"id": f"{_COPY}{uuid4()}"})
    in_order = [*thread[:start], *thread[end:], answer, *thread[start:end], copy]
    return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *in_order]}


def conversation_at(state: Any, tools: Iterable[Any]) -> Flow[Conversation]:
    """A checkpointer may resume the graph at any node, in a later entry or in another run."""
    session = session_for(_NAME)
    nonce, number, turn = state.get("lameduck") or (None, 0, 0)
    if nonce != session.nonce:
        return (yield from _taken_over(state["messages"]))
    conversation = yield from opening.at(session, number)
    if conversation.turn.number < turn:
        conversation.tools = conversation.tools or by_name(tools)
        failed = any(step.state == State.FAILED for step in conversation.past.values())
        passed = []
        for earlier in range(1 if failed else turn, turn + 1):
            kept = yield from turns.answer_of(conversation, earlier)
            messages = messages_from_dict(kept[0]) if kept else reversed(state["messages"])
            last = next(message for message in messages if isinstance(message, AIMessage))
            passed.append(
                AgentTurn(earlier, asked_in(last), last=bool(kept) and kept[1] is not None)
            )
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
            said = [*map(_said, messages)]
            conversation, _ = yield from opening.open_conversation(session, said, _said_in)
        except BaseException:
            del shared[key]
            raise
        conversation.turn.calls = asked_in(last)
        opened.append(conversation)
    yield from poll(lambda: opened or shared.get(key) is not opened, math.inf)
    return opened[0] if opened else (yield from _taken_over(messages))


def by_name(tools: Iterable[Any]) -> AgentTools:
    return AgentTools({one.name: one for one in tools if isinstance(one, BaseTool)}, described)


def described(name: str, tool: BaseTool | None) -> AgentTool:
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
