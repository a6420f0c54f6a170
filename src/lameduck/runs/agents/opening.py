"""Which of a run's conversations an agent is starting: a stored one, or a new one."""

from collections.abc import Iterator, Sequence
from functools import partial

from lameduck.core.codes import Code
from lameduck.effects.flow import Flow, poll
from lameduck.errors import Refused
from lameduck.runs import admission
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import earlier_tries, prompts, transcripts
from lameduck.runs.agents.conversations import Conversation
from lameduck.runs.agents.earlier_tries import EarlierTry, SaidIn
from lameduck.runs.agents.known import Conversations, has_other_key, of_session
from lameduck.runs.agents.prompts import Opening, Said
from lameduck.runs.session import Session
from lameduck.store.agents import conversations
from lameduck.store.agents.conversations import ConversationRow
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job
from lameduck.store.values import arguments, marks

_SIBLINGS_START_WITHIN = 1.0
"""Seconds. Agents that run side by side may start in another order on a resume."""


def open_conversation(
    session: Session, said: Sequence[Said], said_in: SaidIn
) -> Flow[tuple[Conversation, EarlierTry | None]]:
    """Also returns what an earlier try at it has left among the messages."""
    known, outer = (yield from of_session(session)), admission.current()
    outer = outer if outer and outer.session is session else None
    opening, earlier = prompts.unkeyed(said, outer.step.key if outer else "").keyed(), None
    if known.free(opening, outer) is None:
        earlier = yield from earlier_tries.find(session, known, said, outer, said_in)
        if not earlier and known.unreached[opening.scope]:
            opening = yield from _unless_it_repeats(session, known, said, opening)
    stored, text = _as_stored(session, said, opening), transcripts.opening([s[:2] for s in said])

    def claim(tx: Tx) -> Conversation | None:
        session.fence(tx)
        if earlier and not known.is_free(earlier.number, outer):
            return None
        number = earlier.number if earlier else known.free(opening, outer)
        if number and (conversation := _take_up(tx, session, known, number)):
            return _hold(tx, known, conversation, outer)
        if earlier:
            return None
        number = known.count = known.count + 1
        conversations.add(tx, ConversationRow(session.id, number, *stored, text))
        known.add(number, opening)
        tx.on_rollback.append(lambda: known.forget(number))
        return _hold(tx, known, Conversation(session, number, {}), outer)

    conversation = yield Job(session.access.store, Mode.WRITE, claim, (), brief=True)
    if conversation is None:  # A sibling took that try meanwhile, or it has been undone.
        return (yield from open_conversation(session, said, said_in))
    return conversation, earlier


def _unless_it_repeats(
    session: Session, known: Conversations, said: Sequence[Said], opening: Opening
) -> Flow[Opening]:
    """The opening to go by. Refuses one that might stand for a conversation which wrote."""
    replaced = partial(known.replaced_by, opening, prompts.endings(said))
    if row := replaced():
        for history in _histories_before(known, said, row):
            if row.number in known.by_opening.get(old := opening._replace(history=history), ()):
                return old
    yield from poll(lambda: not replaced(), _SIBLINGS_START_WITHIN)
    if row := replaced():
        raise _mismatch(session, row)
    return opening


def _histories_before(
    known: Conversations, said: Sequence[Said], row: ConversationRow
) -> Iterator[str]:
    """A history that the program keeps holds nothing of a try that stopped, and may have grown.

    An empty one is not among them, since every user's begins so.
    """
    answers = [one.text for one in said if one.by == "model"]
    for count in range(1, len(answers)):
        if row.number == known.count:  # by later messages
            yield marks.keyed(prompts.digest(str(count), answers[count - 1]))
        if row.number - 1 in known.held:  # by the conversations that were just replayed
            yield marks.keyed(prompts.digest(str(count), answers[-1]))


def _take_up(tx: Tx, session: Session, known: Conversations, number: int) -> Conversation | None:
    if number in known.held:
        past = conversations.steps_of(tx, session.id, number)[number]
    else:
        past = known.past.pop(number, {})
        tx.on_rollback.append(lambda: known.past.update({number: past}))
    if known.starts_afresh(past):
        known.forget(number)
        return None
    return Conversation(session, number, past)


def _hold(
    tx: Tx, known: Conversations, conversation: Conversation, outer: Admitted | None
) -> Conversation:
    tx.on_rollback.append(lambda: known.held.pop(conversation.number, None))
    return known.hold(conversation, outer)


def at(session: Session, number: int) -> Flow[Conversation]:
    """A conversation that the framework's own checkpoint has the number of."""
    known = yield from of_session(session)
    if number not in known.held:
        known.hold(Conversation(session, number, known.past.get(number, {})), None)
    return known.held[number]


def _as_stored(session: Session, said: Sequence[Said], opening: Opening) -> Opening:
    unkeyed = prompts.unkeyed(said, opening.scope)
    covered = said[max(prompts.start_of_prompt(said) - 1, 0) :]
    given = [
        [one.text, [call.arguments for call in one.asked]] for one in covered if one.by != "other"
    ]
    written = arguments.write({"said": given})
    is_weak = any(one.is_guessable for one in written.secrets())
    if is_weak or session.active.secrets.guessable_in(written.compared):
        return opening
    return unkeyed if unkeyed.keyed() == opening else opening


def _mismatch(session: Session, row: ConversationRow) -> Refused:
    if has_other_key(row):
        return Refused(
            Code.RESULT_UNAVAILABLE,
            f"The conversation {conversations.key_of(row.number)!r} of run {session.id!r} has led "
            f"to writes, and cannot be compared with this one: {marks.other_key()}.",
        )
    return Refused(
        Code.STEP_MISMATCH,
        f"The conversation {conversations.key_of(row.number)!r} of run {session.id!r} has led to "
        "writes, and the agent now comes with another prompt or history, which could repeat them. "
        "Resume it with the same ones, and put what varies into the instructions. "
        "Give a new task a run of its own.",
    )
