"""An error that stops a conversation is part of the program's path, as a step's is.

It is noted under the key of the turn that the conversation did not come to, whether the model or a
tool's call met it. If the program goes on to write, a later entry replays the conversation up to
there and raises the error again. See `failures.paths`.
"""

import math
from functools import partial
from typing import TypeVar

from lameduck.core.steps import State
from lameduck.effects.flow import Flow, poll
from lameduck.runs import settling
from lameduck.runs.admission import Admitted, Request
from lameduck.runs.agents import known
from lameduck.runs.agents.conversations import Conversation
from lameduck.runs.agents.replies import undeclared
from lameduck.runs.failures import paths
from lameduck.runs.session import Invocation, Session
from lameduck.store.agents import conversations
from lameduck.store.failures.step_errors import KeptError

E = TypeVar("E", bound=BaseException)

_TURN: Invocation = (undeclared("model", "turn", "read"), (), {})


def _next_turn(conversation: Conversation) -> Request:
    key = conversation.turn_key(conversation.turn.number + 1)
    return Request(key, "model", "turn", "read", conversation.session.nonce, None)


def note(
    conversation: Conversation, error: BaseException, *, call: Invocation | None = None
) -> None:
    """The error is leaving a turn or a ``call``. Of a turn's calls, the first to fail counts."""
    session, stop, request = conversation.session, conversation.turn.stop, _next_turn(conversation)
    if stop.is_replayed or error is stop.error:
        return
    if call and stop.in_call and stop.error:
        stands_for(stop.error, error)
        return
    if stop.in_call and (before := session.path.pending.get((request.key, request.digest))):
        before.times -= 1  # The program is given this error in its place.
    stop.error, stop.in_call, conversation.broke_off = error, call is not None, True
    began = known.loaded(session).began[conversation.number]
    _drop_unfollowed(session)
    session.path.followed_by[request.key] = partial(
        _follows, session, began.outer, next(session.path.numbers)
    )
    paths.note_refusal(session, request, call or _TURN, error, began.time)


def _follows(
    session: Session, outer: Admitted | None, noted: int, key: str, inside: object
) -> bool:
    """An agent that was at work already is no fallback, nor is a write in another step."""
    began = known.loaded(session).began.get(conversations.number_in(key))
    is_beside = began is not None and began.order < noted
    if isinstance(inside, Admitted) and inside.session is not session:
        inside = None
    return inside is outer and not is_beside


def _drop_unfollowed(session: Session) -> None:
    """No write can follow an error once the step that it came in has ended."""
    pending, began = session.path.pending, known.loaded(session).began
    for call in list(pending):
        held = call[0] in session.path.followed_by and began[conversations.number_in(call[0])]
        if held and held.outer and held.outer.step.key not in session.active.keys:
            pending.pop(call, None)


def note_answer(conversation: Conversation) -> None:
    if conversation.session.path.pending:
        paths.note_result(conversation.session, _next_turn(conversation))


def repeat_at_turn(conversation: Conversation) -> Flow[None]:
    """Raise what the conversation stopped with here, if the program went on from that."""
    if kept := (yield from _due(conversation)):
        yield from _raise(conversation, kept)


def repeat_at_call(conversation: Conversation, key: str, invocation: Invocation) -> Flow[None]:
    """The same, for a call that has not ended. It is looked up once for all of a turn's calls."""
    session, stop, mine = conversation.session, conversation.turn.stop, list[KeptError | None]()
    if not stop.due and _next_turn(conversation).key not in session.path.ahead:
        return
    due = stop.due.setdefault("calls", mine)
    if due is mine:
        try:
            mine.append((yield from _due(conversation)))
        finally:
            mine.append(None)
    yield from poll(lambda: due, math.inf)
    if kept := due[0]:
        step = conversation.past.get(key)
        if step and step.state == State.UNKNOWN and step.effect == "write":
            yield from settling.settle(session, step, invocation, wait=False)
        yield from _raise(conversation, kept)


def _due(conversation: Conversation) -> Flow[KeptError | None]:
    session, request, kept = conversation.session, _next_turn(conversation), None
    if request.key in session.path.ahead:
        session.path.reached.add(request.key)
        kept = yield from paths.due(session, request, _TURN)
    conversation.turn.stop.is_replayed = kept is not None
    return kept


def _raise(conversation: Conversation, kept: KeptError) -> Flow[None]:
    conversation.broke_off = True
    (yield from paths.replay(conversation.session, kept)).unwrap()


def stands_for(noted: BaseException, error: E) -> E:
    """Returns ``error``, which the run will know for the noted one if it ends the entry."""
    vars(error).update({name: one for name, one in vars(noted).items() if name.startswith("__")})
    return error
