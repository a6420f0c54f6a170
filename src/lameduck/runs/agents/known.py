"""All the conversations of a run, as one entry knows them."""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from msgspec import json

from lameduck.core.receipts import Kind, Receipt
from lameduck.core.run_states import RunState
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, transact
from lameduck.runs.admission import Admitted
from lameduck.runs.agents.conversations import Conversation
from lameduck.runs.agents.prompts import Opening
from lameduck.runs.session import Path, Session
from lameduck.store import receipts
from lameduck.store.agents import conversations
from lameduck.store.agents.conversations import ConversationRow
from lameduck.store.database import Mode, Tx
from lameduck.store.values import marks

_MOST_RECEIPTS = 10_000


class Began(NamedTuple):
    """Where and when this entry last took a conversation up."""

    outer: Admitted | None
    order: int
    """Among the errors that are noted."""
    time: float


class Conversations:
    def __init__(
        self,
        path: Path,
        rows: list[ConversationRow],
        past: dict[int, dict[str, Step]],
        finishes: list[int],
    ) -> None:
        self.path = path
        self.past = past
        self.count = 0
        self.scopes = {row.number: row.scope for row in rows}
        self.by_opening: dict[Opening, list[int]] = defaultdict(list)
        self.first: dict[str, Opening] = {}
        """By scope."""
        self.held: dict[int, Conversation] = {}
        self.began: dict[int, Began] = {}
        self.unreached: dict[str, dict[int, ConversationRow]] = defaultdict(dict)
        """By scope, those that led to writes before, and that this entry has not come to."""
        self.is_replaying = False
        """Else the entry may bring the next message of a chat, which may be an old one's twin."""
        self.finished: set[int] = set()
        """The run has finished since their last step."""
        self.chatted: set[int] = set()
        """Those of them that came after it had finished before, as a chat's later messages do."""
        self.unread: dict[int, Opening] = {}
        """Those whose first answer `earlier_tries` has yet to learn."""
        self.by_answer: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.first_calls: dict[int, str | None] = {}
        """The id of the call that each began with."""
        fell_back: dict[int, list[int]] = defaultdict(list)
        for key, errors in path.ahead.items():
            fell_back[conversations.number_in(key)] += (one.since for one in errors)
        for row in rows:
            number = self.count = row.number
            seqs = [*(step.seq for step in past[number].values()), *fell_back[number]]
            if seqs and finishes and max(seqs) < finishes[-1]:
                self.finished.add(number)
                if min(seqs) > finishes[0]:
                    self.chatted.add(number)
            if not self.starts_afresh(past[number]):
                self.add(number, _opening_in(row))
                has_fallback = fell_back[number] and number not in self.chatted
                if has_fallback or any(map(_wrote, past[number].values())):
                    self.unreached[row.scope][number] = row

    def add(self, number: int, opening: Opening) -> None:
        self.by_opening[opening].append(number)
        first = self.first.setdefault(opening.scope, opening)
        if number not in self.scopes and first is not opening:
            self.is_replaying |= first.prompt == opening.prompt  # The top has been trimmed away.
        self.unread[number] = opening

    def forget(self, number: int) -> None:
        self.unread.pop(number, None)
        for numbers in (*self.by_opening.values(), *self.by_answer.values()):
            if number in numbers:
                numbers.remove(number)

    def starts_afresh(self, past: dict[str, Step]) -> bool:
        """What the model read is no longer true once it is undone, unless that is replayed too."""
        if not any(step.state == State.UNDONE for step in past.values()):
            return False
        groups = {step.group for step in past.values() if step.group in self.path.ahead}
        rolled_back = any(not one.undone.keys().isdisjoint(past) for one in self.path.rollbacks)
        return not (groups or rolled_back)

    def is_free(self, number: int, outer: Admitted | None) -> bool:
        """The same prompt again is a new conversation, unless it is a second try at the first."""
        held = self.held.get(number)
        return held is None or held.broke_off or self.began[number].outer is not outer

    def is_resumed(self, number: int) -> bool:
        return self.is_replaying or number not in self.finished

    def free(self, opening: Opening, outer: Admitted | None) -> int | None:
        return next((n for n in self.by_opening.get(opening, ()) if self.is_free(n, outer)), None)

    def hold(self, conversation: Conversation, outer: Admitted | None) -> Conversation:
        number = conversation.number
        self.began[number] = Began(outer, next(self.path.numbers), time.monotonic())
        self.held[number] = conversation
        self.unreached[self.scopes.get(number, "")].pop(number, None)
        self.is_replaying |= number in self.scopes and number not in self.chatted
        return conversation

    def replaced_by(self, opening: Opening, prompts: Collection[str]) -> ConversationRow | None:
        """One that a new conversation might repeat: it differs in prompt or history, not both.

        ``prompts`` are the digests that its prompt may have.
        """
        for row in list(self.unreached[opening.scope].values()):
            old = _opening_in(row)
            is_due = self.is_resumed(row.number) or self.first[row.scope] == old
            if old.history == opening.history or (is_due and old.prompt in prompts):
                return row
            if has_other_key(row):
                return row
        return None


def _opening_in(row: ConversationRow) -> Opening:
    return Opening(row.scope, row.history, row.prompt).keyed()


def has_other_key(row: ConversationRow) -> bool:
    return marks.has_other_key(row.history) or marks.has_other_key(row.prompt)


def _wrote(step: Step) -> bool:
    return step.effect != "read" and step.state not in (State.NOT_DONE, State.FAILED)


def _finishes(tx: Tx, session: Session) -> list[int]:
    """The numbers of the receipts with which the run has finished, in order."""
    bodies = receipts.turns(tx, session.chain, _MOST_RECEIPTS)
    found = (json.decode(body, type=Receipt) for body in bodies)
    endings = (one for one in found if one.kind == Kind.COMPLETION)
    return [one.seq for one in endings if one.facts.get("outcome") == RunState.FINISHED]


def of_session(session: Session) -> Flow[Conversations]:
    def load(tx: Tx) -> Conversations:
        rows = conversations.of_run(tx, session.id)
        if not rows:
            return Conversations(session.path, [], {}, [])
        past = conversations.steps_of(tx, session.id)
        return Conversations(session.path, rows, past, _finishes(tx, session))

    shared = session.active.agents
    if "conversations" not in shared:
        if session.entry.new:
            known = Conversations(session.path, [], {}, [])
        else:
            known = yield from transact(session.access.store, Mode.READ, load)
        shared.setdefault("conversations", known)
    return loaded(session)


def loaded(session: Session) -> Conversations:
    """Once a conversation has been opened."""
    found: Conversations = session.active.agents["conversations"]
    return found
