"""After an approval some frameworks start a new conversation. It owes what the paused one did."""

import re
from collections.abc import Callable
from typing import Any

from lameduck.core.steps import State
from lameduck.effects.flow import Flow, transact
from lameduck.runs.agents import owed, tool_calls, turns
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation
from lameduck.runs.agents.replies import ToolReply
from lameduck.runs.session import Session
from lameduck.store.agents import conversations
from lameduck.store.database import Mode

AskedIn = Callable[[Any], list[AskedCall]]
"""Gives the calls in the framework's own record of a turn."""

_AFTER = "after-agent-"
_LINK = re.compile(rf"/turn-0/{_AFTER}([0-9]+)-1$")


def carry_over(
    conversation: Conversation, asked_in: AskedIn, is_paused: Callable[[list[AskedCall]], bool]
) -> Flow[None]:
    """``is_paused`` knows the calls of the turn that was waiting for the approval."""
    session, turnless = conversation.session, list[Conversation]()
    for number in reversed(range(1, conversation.number)):
        earlier = yield from _load(session, number)
        if not (count := _turns_in(earlier)):
            turnless.insert(0, earlier)  # Only some of the turn's calls were decided there.
        elif is_paused(asked_in((yield from turns.answer_of(earlier, count)))):
            break
    else:
        return
    line = [earlier]
    for one in turnless:
        line += [one] * (_follows(one) == line[-1].number)
    yield from tool_calls.aside(conversation, f"{_AFTER}{line[-1].number}", None, lambda: None)
    while before := _follows(line[0]):
        line.insert(0, (yield from _load(session, before)))
    if any(step.state == State.FAILED for one in line for step in one.past.values()):
        yield from _gather(conversation, line, asked_in)


def _load(session: Session, number: int) -> Flow[Conversation]:
    store = session.access.store
    past = yield from transact(store, Mode.READ, conversations.steps_of, session.id, number)
    return Conversation(session, number, past[number])


def _turns_in(earlier: Conversation) -> int:
    return next(n for n in range(len(earlier.past) + 1) if not earlier.answered_before(n + 1))


def _follows(earlier: Conversation) -> int | None:
    return next((int(link[1]) for link in map(_LINK.search, earlier.past) if link), None)


def _gather(conversation: Conversation, line: list[Conversation], asked_in: AskedIn) -> Flow[None]:
    """The turns are numbered up to the paused one, which is each conversation's turn 0."""
    turn, calls = AgentTurn(-sum(map(_turns_in, line))), list[AskedCall]()
    for earlier in line:
        for number in range(_turns_in(earlier) + 1):
            if number:
                calls = asked_in((yield from turns.answer_of(earlier, number)))
                turn = AgentTurn(turn.number + 1) if turn.number < -1 else conversation.turn
            earlier.turn = AgentTurn(number, calls)
            conversation.carried += [(turn, asked, None) for asked in owed.asked_again(earlier)]
            for place, asked in enumerate(calls, 1):
                if reply := (yield from _reply(earlier, place, asked)):
                    conversation.carried.append((turn, asked, reply))


def _reply(earlier: Conversation, place: int, asked: AskedCall) -> Flow[ToolReply | None]:
    """Where the framework does not show the paused turn, its calls are keyed by name."""
    turn = earlier.turn
    step = earlier.ended_before(earlier.call_key(turn, place))
    if step is None and turn.number == 0:
        step = earlier.ended_before(earlier.call_key(turn, turn.next_other(asked.name)))
    if step is None:
        return None
    return (
        (yield from tool_calls.told(earlier, step)) if step.state == State.FAILED else ToolReply()
    )
