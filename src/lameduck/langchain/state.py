"""What a graph's state says: which conversation it holds, and how far that has come."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, NotRequired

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
from pydantic_core import to_json

from lameduck.core.steps import State
from lameduck.effects.flow import Flow, poll
from lameduck.runs.agents import opening, tool_calls, turns
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation, session_for
from lameduck.runs.agents.opening import Said
from lameduck.runs.agents.replies import AgentTool, AgentTools

_NAME = "LameduckMiddleware"


class GuardedState(AgentState[Any]):
    lameduck: NotRequired[Annotated[list[Any], PrivateStateAttr, lambda _, latest: latest]]
    """The run, conversation and turn that a checkpoint was made at."""


def asked_in(message: BaseMessage) -> list[AskedCall]:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return [AskedCall(call["id"], call["name"], call["args"]) for call in calls]


def _said(message: BaseMessage) -> Said:
    if isinstance(message, AIMessage):
        return opening.by_model(message.text, asked_in(message))
    if not isinstance(message, HumanMessage):
        return Said("other", "")
    if isinstance(message.content, str):
        return Said("user", message.content)
    # A content block is given a new id each time that it is made.
    blocks = [{**one, "id": None} if isinstance(one, dict) else one for one in message.content]
    return Said("user", to_json(blocks, bytes_mode="base64").decode())


def place_of(conversation: Conversation) -> dict[str, Any]:
    return {"lameduck": [conversation.session.nonce, conversation.number, conversation.turn.number]}


def open_in(state: GuardedState) -> Flow[dict[str, Any]]:
    messages, session = state["messages"], session_for(_NAME)
    conversation, left_out = yield from opening.open_conversation(session, [*map(_said, messages)])
    removals = [RemoveMessage(id=str(messages[n].id)) for n in left_out]
    return place_of(conversation) | ({"messages": removals} if removals else {})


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
            conversation, _ = yield from opening.open_conversation(session, [*map(_said, messages)])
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
