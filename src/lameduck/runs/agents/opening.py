"""Which of a run's conversations an agent is starting: a stored one, or a new one.

A conversation is known by its prompt and by the history that it follows on from. Instructions,
tools and models play no part, so a redeploy may change them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, poll, transact
from lameduck.errors import Refused
from lameduck.runs import admission
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import transcripts
from lameduck.runs.agents.conversations import AskedCall, Conversation
from lameduck.runs.session import Session
from lameduck.store.agents import conversations
from lameduck.store.agents.conversations import ConversationRow
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job
from lameduck.store.values import arguments, marks

_MOST_IN_A_PROMPT = 20
_SIBLINGS_START_WITHIN = 1.0
"""Seconds. Agents that run side by side may start in another order on a resume."""


class Said(NamedTuple):
    """One message of a framework's, as text."""

    by: Literal["user", "model", "other"]
    text: str
    asked: Sequence[AskedCall] = ()


def by_model(text: str, asking: Iterable[AskedCall]) -> Said:
    """Its calls' arguments may hold secrets, so they count by a digest."""
    asked = list(asking)
    calls = [f"[calls {one.name} #{_digest(repr(one.arguments))[:8]}]" for one in asked]
    return Said("model", " ".join([text, *calls]).strip(), asked)


class _Opening(NamedTuple):
    """In memory its digests are always keyed, and in the store only if they must be."""

    scope: str
    history: str
    prompt: str

    def keyed(self) -> "_Opening":
        return _Opening(self.scope, marks.keyed(self.history), marks.keyed(self.prompt))


class Conversations:
    """All those of a run, as one entry knows them."""

    def __init__(self, rows: list[ConversationRow], past: dict[int, dict[str, Step]]) -> None:
        self.past = past
        self.count = 0
        self.scopes = {row.number: row.scope for row in rows}
        self.by_opening: dict[_Opening, list[int]] = defaultdict(list)
        self.first: dict[str, _Opening] = {}
        """By scope."""
        self.held: dict[int, Conversation] = {}
        self.held_in: dict[int, Admitted | None] = {}
        self.unreached: dict[str, dict[int, ConversationRow]] = defaultdict(dict)
        """By scope, those that wrote in an earlier entry, and that this one has not come to."""
        for row in rows:
            self.count = row.number
            if not _was_undone(past[row.number]):
                self.add(row.number, _opening_in(row))
                if any(map(_wrote, past[row.number].values())):
                    self.unreached[row.scope][row.number] = row

    def add(self, number: int, opening: _Opening) -> None:
        self.by_opening[opening].append(number)
        self.first.setdefault(opening.scope, opening)

    def free(self, opening: _Opening, outer: Admitted | None) -> int | None:
        """The same prompt again is a new conversation, unless it is a second try at the first."""
        for number in self.by_opening.get(opening, ()):
            held = self.held.get(number)
            if held is None or held.broke_off or self.held_in[number] is not outer:
                return number
        return None

    def hold(self, conversation: Conversation, outer: Admitted | None) -> Conversation:
        self.held[conversation.number] = conversation
        self.held_in[conversation.number] = outer
        self.unreached[self.scopes.get(conversation.number, "")].pop(conversation.number, None)
        return conversation

    def replaced_by(self, opening: _Opening) -> ConversationRow | None:
        """One that a new conversation might repeat: it differs in prompt or history, not both."""
        for row in list(self.unreached[opening.scope].values()):
            old = _opening_in(row)
            is_first = self.first[row.scope] == old
            if old.history == opening.history or (is_first and old.prompt == opening.prompt):
                return row
            if _has_other_key(row):
                return row
        return None


def _opening_in(row: ConversationRow) -> _Opening:
    return _Opening(row.scope, row.history, row.prompt).keyed()


def _has_other_key(row: ConversationRow) -> bool:
    return marks.has_other_key(row.history) or marks.has_other_key(row.prompt)


def _wrote(step: Step) -> bool:
    return step.effect != "read" and step.state not in (State.NOT_DONE, State.FAILED)


def _was_undone(past: dict[str, Step]) -> bool:
    """What the model read is then no longer true, so the agent starts afresh."""
    return any(step.state == State.UNDONE for step in past.values())


def of_session(session: Session) -> Flow[Conversations]:
    def load(tx: Tx) -> Conversations:
        rows = conversations.of_run(tx, session.id)
        return Conversations(rows, conversations.steps_of(tx, session.id) if rows else {})

    shared = session.active.agents
    if "conversations" not in shared:
        new, store = session.entry.new, session.access.store
        known = Conversations([], {}) if new else (yield from transact(store, Mode.READ, load))
        shared.setdefault("conversations", known)
    found: Conversations = shared["conversations"]
    return found


def open_conversation(session: Session, said: Sequence[Said]) -> Flow[tuple[Conversation, range]]:
    """Also returns the places of messages to leave out, as an earlier try left them there.

    A checkpointer or a framework's session keeps those, and adds the same prompt after them.
    """
    known, outer = (yield from of_session(session)), admission.current()
    outer = outer if outer and outer.session is session else None
    opening = _opening_of(said, outer.step.key if outer else "")
    left_out = range(0)
    if known.free(opening, outer) is None and (
        left_out := _earlier_try(known, said, opening, outer)
    ):
        opening = known.first[opening.scope]
    if known.free(opening, outer) is None and known.replaced_by(opening):
        yield from poll(lambda: not known.replaced_by(opening), _SIBLINGS_START_WITHIN)
        if row := known.replaced_by(opening):
            raise _mismatch(session, row)
    stored = _as_stored(session, said, opening)
    args = (session, known, opening, outer, stored, transcripts.opening([one[:2] for one in said]))
    conversation: Conversation = yield Job(
        session.access.store, Mode.WRITE, _claim, args, brief=True
    )
    return conversation, left_out


def _claim(
    tx: Tx,
    session: Session,
    known: Conversations,
    opening: _Opening,
    outer: Admitted | None,
    stored: _Opening,
    text: str,
) -> Conversation:
    session.fence(tx)
    number, past = known.free(opening, outer), {}
    if number in known.held:
        past = conversations.steps_of(tx, session.id, number)[number]
    elif number:
        past = known.past.pop(number, {})
    if number and _was_undone(past):
        known.by_opening[opening].remove(number)
        number, past = None, {}
    if number is None:
        number = known.count = known.count + 1
        conversations.add(tx, ConversationRow(session.id, number, *stored, text))
        known.add(number, opening)
        tx.on_rollback.append(lambda: known.by_opening[opening].remove(number))
    else:
        tx.on_rollback.append(lambda: known.past.update({number: past}))
    tx.on_rollback.append(lambda: known.held.pop(number, None))
    return known.hold(Conversation(session, number, past), outer)


def at(session: Session, number: int) -> Flow[Conversation]:
    """A conversation that the framework's own checkpoint has the number of."""
    known = yield from of_session(session)
    if number not in known.held:
        known.hold(Conversation(session, number, known.past.get(number, {})), None)
    return known.held[number]


def _as_stored(session: Session, said: Sequence[Said], opening: _Opening) -> _Opening:
    unkeyed = _unkeyed(said, opening.scope)
    covered = said[max(_start_of_prompt(said) - 1, 0) :]
    given = [
        [one.text, [call.arguments for call in one.asked]] for one in covered if one.by != "other"
    ]
    written = arguments.write({"said": given})
    is_weak = any(one.is_guessable for one in written.secrets())
    if is_weak or session.active.secrets.guessable_in(written.compared):
        return opening
    return unkeyed if unkeyed.keyed() == opening else opening


def _opening_of(said: Sequence[Said], scope: str) -> _Opening:
    return _unkeyed(said, scope).keyed()


def _unkeyed(said: Sequence[Said], scope: str) -> _Opening:
    start = _start_of_prompt(said)
    answers = [one.text for one in said[:start] if one.by == "model"]
    # A prompt stands twice in a history that was saved before the first answer came.
    prompt = dict.fromkeys(one.text for one in said[start:] if one.by == "user")
    return _Opening(scope, _digest(str(len(answers)), *answers[-1:]), _digest(*prompt))


def _start_of_prompt(said: Sequence[Said]) -> int:
    return next((n + 1 for n in reversed(range(len(said))) if said[n].by == "model"), 0)


def _earlier_try(
    known: Conversations, said: Sequence[Said], opening: _Opening, outer: Admitted | None
) -> range:
    """The run is replayed from the top, so it is its first conversation that comes again."""
    first = known.first.get(opening.scope)
    if first is None or known.free(first, outer) is None:
        return range(0)
    # A later prompt of that try may stand before this one, if it got no answer.
    starts = range(_start_of_prompt(said), len(said))[-_MOST_IN_A_PROMPT:]
    prompts = (_opening_of(said[n:], opening.scope).prompt for n in starts)
    if first.prompt != opening.prompt and first.prompt not in prompts:
        return range(0)
    ends = (n for n, one in enumerate(said) if one.by == "model" and n and said[n - 1].by == "user")
    for end in ends:
        if _opening_of(said[:end], opening.scope) == first:
            return range(end, len(said))
    return range(0)


def _digest(*texts: str) -> str:
    return sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32]


def _mismatch(session: Session, row: ConversationRow) -> Refused:
    if _has_other_key(row):
        return Refused(
            Code.RESULT_UNAVAILABLE,
            f"The conversation {conversations.key_of(row.number)!r} of run {session.id!r} has made "
            f"writes, and cannot be compared with this one: {marks.other_key()}.",
        )
    return Refused(
        Code.STEP_MISMATCH,
        f"The conversation {conversations.key_of(row.number)!r} of run {session.id!r} has made "
        "writes, and the agent now comes with another prompt or history, which could repeat them. "
        "Resume it with the same ones, and put what varies into the instructions. "
        "Give a new task a run of its own.",
    )
