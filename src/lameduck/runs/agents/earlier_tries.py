"""Finds what an earlier try at a prompt left in a history.

A checkpointer or a framework's session keeps those messages, and adds the same prompt after them.
One run may serve many such threads, and one thread may hold the messages of many runs. So a try is
known by its opening, or by its first answer if the messages before it have changed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lameduck.effects.flow import Flow, transact
from lameduck.errors import Refused
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import prompts, turns
from lameduck.runs.agents.conversations import Conversation
from lameduck.runs.agents.known import Conversations
from lameduck.runs.agents.prompts import Opening, Said
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.agents import conversations
from lameduck.store.database import Mode
from lameduck.store.values import marks

SaidIn = Callable[[Any], Sequence[Said]]
"""Gives the messages in the framework's own record of a turn."""


class EarlierTry(NamedTuple):
    """Its ranges are places in the history."""

    number: int
    prompt: range
    answers: range
    again: range
    """The same prompt, at the end."""
    is_alone: bool
    """All that follows its prompt is of this run, and will be replayed."""
    has_moved: bool
    """The history before it is not the one that it began with."""


class _Prompt(NamedTuple):
    """One of the user's messages, and the run's conversations that may have begun with it."""

    place: int
    by_opening: Sequence[int]
    by_answer: Sequence[int]

    def owners(self) -> Sequence[int]:
        both = [number for number in self.by_answer if number in self.by_opening]
        return both or self.by_answer or self.by_opening


def find(
    session: Session,
    known: Conversations,
    said: Sequence[Said],
    outer: Admitted | None,
    said_in: SaidIn,
) -> Flow[EarlierTry | None]:
    scope = outer.step.key if outer else ""
    if scope not in known.first or not said or said[-1].by != "user" or said[-1] not in said[:-1]:
        return None
    yield from _learn_first_answers(session, known, said_in)
    found = _prompts_in(known, said[:-1], scope)
    alike = [one for one in found if said[one.place] == said[-1]]
    alike.sort(key=lambda one: (not one.by_answer, not one.by_opening))
    free = ((one, n) for one in alike for n in one.owners() if known.is_free(n, outer))
    for prompt, number in free:
        is_trimmed = number not in prompt.by_opening or said[0].by != "user"
        if is_trimmed and number in known.chatted and not known.is_replaying:
            continue  # It only looks like the top of the chat.
        if _is_due(known, number, found):
            answers = yield from _answers_of(session, number, said_in)
            return _extent(said, found, prompt, number, answers)
    return None


def _is_due(known: Conversations, number: int, found: list[_Prompt]) -> bool:
    """A run is replayed from the top, or goes on where it stopped. Else the user says it anew."""
    owners = [some for one in found if (some := one.owners())]
    before = (some for some in owners if min(some) < number and number not in some)
    if all(any(other in known.held for other in some) for some in before):
        return True
    return known.is_resumed(number) and number in owners[-1]


def _mark(answer: Sequence[Said], scope: str = "", prompt: str = "") -> tuple[str, ...]:
    """A call has an id. Mere words count only together with their prompt."""
    if call := next((call for one in answer for call in one.asked), None):
        return scope, str(call.id), call.name, repr(call.arguments)
    return scope, prompt, next((one.text for one in answer if one.by == "model"), "")


def _first_call(answer: Sequence[Said]) -> str | None:
    return next((call.id for one in answer for call in one.asked), None)


def _learn_first_answers(session: Session, known: Conversations, said_in: SaidIn) -> Flow[None]:
    for number, opening in list(known.unread.items()):
        key = conversations.turn_key(number, 1)
        step = yield from transact(session.access.store, Mode.READ, steps.get, session.chain, key)
        stored = Conversation(session, number, {key: step} if step else {})
        answer = yield from _answer(stored, 1, said_in)
        if answer and known.unread.pop(number, None) is not None:
            known.by_answer[_mark(answer, opening.scope, opening.prompt)].append(number)
            known.first_calls[number] = _first_call(answer)


def _answer(stored: Conversation, turn: int, said_in: SaidIn) -> Flow[Sequence[Said]]:
    """One that cannot be read is refused when it is replayed. It may be another framework's."""
    with suppress(Refused, LookupError, TypeError, ValueError):
        if kept := (yield from turns.answer_of(stored, turn)):
            return said_in(kept)
    return ()


def _answers_of(session: Session, number: int, said_in: SaidIn) -> Flow[list[Said]]:
    store = session.access.store
    past = yield from transact(store, Mode.READ, conversations.steps_of, session.id, number)
    stored, answers, turn = Conversation(session, number, past[number]), list[Said](), 1
    while answer := (yield from _answer(stored, turn, said_in)):
        answers += [one for one in answer if one.by == "model"]
        turn += 1
    return answers


def _prompts_in(known: Conversations, said: Sequence[Said], scope: str) -> list[_Prompt]:
    openings: dict[int, Opening] = dict(prompts.along(said, scope))
    found = []
    for place, end in zip(openings, [*openings, len(said)][1:], strict=True):
        answer, prompt = said[place + 1 : end], marks.keyed(prompts.digest(said[place].text))
        by_opening = known.by_opening.get(openings[place], [])
        if call := _first_call(answer):  # Another run may have begun in the same way.
            by_opening = [n for n in by_opening if known.first_calls.get(n) in (None, call)]
        by_answer = known.by_answer.get(_mark(answer, scope, prompt), ())
        found.append(_Prompt(place, by_opening, by_answer))
    return found


def _extent(
    said: Sequence[Said], found: list[_Prompt], prompt: _Prompt, number: int, answers: list[Said]
) -> EarlierTry:
    start, size = prompt.place + 1, 1
    while size < min(start, len(said) - start) and said[start - size - 1].by == "user":
        if said[start - size - 1] != said[-size - 1]:
            break
        size += 1
    again = range(len(said) - size, len(said))
    end = _end_of_answers(said[: again.start], start, answers)
    ours = {one.place for one in found if one.by_opening}
    unanswered = prompts.start_of_prompt(said)
    ours.update(n for n in range(unanswered, len(said)) if said[n] == said[-1])
    later = [n for n in range(end, again.start) if said[n].by != "other"]
    is_alone = ours.issuperset(later[:1] + [n for n in later if said[n].by == "user"])
    has_moved = number not in prompt.by_opening
    return EarlierTry(
        number, range(start - size, start), range(start, end), again, is_alone, has_moved
    )


def _end_of_answers(said: Sequence[Said], start: int, answers: list[Said]) -> int:
    """At the user's next message, unless a middleware put that in between two of the answers."""
    matched, end = 0, None
    for place in range(start, len(said)):
        one = said[place]
        if one.by == "user" and end is None:
            end = place
        elif one.by == "model":
            is_next = _mark([one]) == _mark(answers[matched : matched + 1])
            if end is not None and not (is_next and matched):
                return end
            matched, end = matched + is_next, None
            if is_next and matched == len(answers) and not one.asked:
                return place + 1
    return len(said) if end is None else end
