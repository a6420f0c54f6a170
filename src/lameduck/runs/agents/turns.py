"""A model's turn is a step that reads. Its key is its place, whichever model answers.

An adapter tries `recall`. If that has nothing, it calls `begin` for each model that the framework
tries, and then `answered` or `failed`. No model's loss parks the run until `give_up`.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from lameduck import journal
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff, next_command
from lameduck.core.outcomes import Outcome
from lameduck.core.responses.requests import model_capability
from lameduck.core.secrets.declared import UNDECLARED, Declared
from lameduck.core.secrets.known import replaced
from lameduck.core.secrets.values import strings
from lameduck.core.times import moment
from lameduck.core.verdict import Verdict
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, context, sleep_until
from lameduck.errors import Parked, Refused
from lameduck.runs import calls, handoffs
from lameduck.runs.admission import Admitted, NotYet, Request, Stopped, Used
from lameduck.runs.agents import failures, owed, stops, transcripts
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation
from lameduck.runs.stepping import MOST_RATE_LIMITS
from lameduck.store import steps
from lameduck.store.agents import conversations
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job
from lameduck.store.values import arguments, codec, marks, results

_TOOL = "turn"


def recall(conversation: Conversation) -> Flow[Any]:
    """The next turn's answer, if it was paid for before. Follow it with `advance`."""
    session = conversation.session
    if conversation.unknown and not conversation.stop:
        verdict = handoffs.unknown_outcome(conversation.unknown)
        conversation.stop = yield from handoffs.park(session, verdict)
    if conversation.stop:
        conversation.broke_off = True
        raise conversation.stop
    owed.note_carried(conversation)
    if session.path.ahead or conversation.turn.stop.is_replayed:
        yield from stops.repeat_at_turn(conversation)
    if not conversation.past:
        return None
    return (yield from answer_of(conversation, conversation.turn.number + 1))


def answer_of(conversation: Conversation, turn: int) -> Flow[Any]:
    try:
        body = yield from _kept(conversation, turn)
        packed = body and codec.load(body, only="answer")
        return packed and codec.load(zlib.decompress(packed))
    except (codec.Unstorable, TypeError) as why:
        raise unavailable(conversation.turn_key(turn), why) from None


def unavailable(key: str, why: Exception) -> Refused:
    why = why if isinstance(why, codec.Unstorable) else codec.OtherKey()
    return Refused(Code.RESULT_UNAVAILABLE, f"Step {key!r} cannot be replayed: {why}.")


def _kept(conversation: Conversation, turn: int) -> Flow[Any]:
    step, store = conversation.answered_before(turn), conversation.session.access.store
    return step and (yield Job(store, Mode.READ, steps.payload, (step, "result"), brief=True))


def upcoming(conversation: Conversation) -> Flow[set[str]]:
    """The tools whose calls the next turn replays, so that an adapter can stand in for any."""
    turn = AgentTurn(conversation.turn.number + 1)
    body = yield from _kept(conversation, turn.number)
    asked = codec.shown(body)["calls"] if body else ()
    return {
        call.partition("(")[0]
        for place, call in enumerate(asked, 1)
        if conversation.call_key(turn, place) in conversation.past
    }


def advance(conversation: Conversation, asked: list[AskedCall], *, last: bool) -> None:
    owed.reach(conversation, AgentTurn(conversation.turn.number + 1, asked, last=last))
    conversation.refusals, conversation.broke_off = [], False
    if step := conversation.answered_before(conversation.turn.number):
        conversation.session.plan.passed[step.capability] += 1


def begin(conversation: Conversation, model: str) -> Flow[Admitted]:
    """Raises `Refused` if this model may not be asked. Another still may."""
    session, key = conversation.session, conversation.turn_key(conversation.turn.number + 1)
    request = Request(key, model_capability(model), _TOOL, "read", session.nonce, None)
    while True:
        match (yield from calls.begin(session, request)):
            case Admitted() as call:
                session.stop.verdict = None
                return call
            case NotYet(until):
                yield from sleep_until(session.access.clock, until)
            case Stopped(verdict):
                _refused(conversation, verdict)
                raise Refused(
                    str(verdict.code),
                    verdict.directive,
                    successor=verdict.successor,
                    retry_at=verdict.retry_at,
                )
            case Used():
                raise Refused(Code.RUN_BUSY, f"Another agent has taken turn {key!r} meanwhile.")


class Inside:
    """Around a request to the model, so that a guarded HTTP client beneath it finds the step."""

    def __init__(self, call: Admitted) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._token = context.set(self._call)

    def __exit__(self, *_: object) -> None:
        context.reset(self._token)


def answered(
    conversation: Conversation,
    call: Admitted,
    answer: Any,
    text: str,
    asked: list[AskedCall],
    *,
    asking: Callable[[list[AskedCall]], Any],
    last: bool,
) -> Flow[None]:
    """``answer`` is the framework's own record of this one turn, without those before it.

    ``asking`` makes such a record of a turn that asks for the given calls. After the ``last``
    turn the model is not asked again, though the turn's own calls are made.
    """
    tries = any(one.name in conversation.owed or one.name in conversation.refused for one in asked)
    if last and not tries and not conversation.session.observe:
        if conversation.owed:
            yield from _refuse_answer(conversation, call)
        if refused := owed.first_refused(conversation):
            again = owed.calls_again(conversation, refused)
            call.step.result = _record(conversation, asking(again), "", again)
            yield from calls.finish(call, Outcome.WORKED)
            yield from _stop(
                conversation, owed.verdict(conversation, refused[0].tool, refused[0].refusal)
            )
    known = conversation.session.active.secrets
    before, call.step.result = known.written, _record(conversation, answer, text, asked)
    learned = known.written is not before  # The prompt may have given the model that secret.
    masking = partial(_mask_opening, conversation) if learned else None
    yield from calls.finish(call, Outcome.WORKED, masking)
    conversation.session.plan.passed[call.step.capability] += 1
    stops.note_answer(conversation)
    advance(conversation, asked, last=last)


def _mask_opening(conversation: Conversation, tx: Tx) -> None:
    session, known = conversation.session, conversation.session.active.secrets
    for row in conversations.of_run(tx, session.id):
        if (masked := replaced(row.opening, known)) != row.opening:
            if known.guessable_in(codec.dump(row.opening)):
                row = replace(row, history=marks.keyed(row.history), prompt=marks.keyed(row.prompt))
            conversations.set_opening(tx, row, masked)


def _record(conversation: Conversation, answer: Any, text: str, asked: list[AskedCall]) -> bytes:
    """The answer has to come back word for word, so one that holds a secret is encrypted."""
    written = [_written(conversation, one) for one in asked]
    known, body = conversation.session.active.secrets, codec.dump(answer)
    found = [one for each in written for one in each.secrets()]
    if found:
        known.add(strings(found))
    calls = [(one.name, each.body) for one, each in zip(asked, written, strict=True)]
    if quotes := known.quoted_in(body):
        text = replaced(text, known)
        calls = [(name, results.without_known(given, known, {})) for name, given in calls]
    kept = transcripts.summary(text, calls)
    packer = zlib.compressobj(level=1, wbits=10, memLevel=2)  # Larger tables take longer to set up.
    kept["answer"] = packer.compress(body) + packer.flush()
    if found or quotes or (text and results.holds_any(codec.dump(text))):
        return arguments.write(kept, Declared(secrets=frozenset({"answer"})), keep=["answer"]).body
    return codec.dump(kept)


def _written(conversation: Conversation, asked: AskedCall) -> arguments.Written:
    tool = conversation.tools.get(asked.name)
    declared = tool.as_tool().declared if tool else UNDECLARED
    if declared.private:
        declared = Declared(secrets=frozenset(asked.arguments))
    return arguments.write(asked.arguments, declared)


def _refuse_answer(conversation: Conversation, call: Admitted) -> Flow[None]:
    """An agent never ends over a write that was not made. On a resume the model is asked again."""
    successor, [(_, told), *_] = next(iter(conversation.owed.items()))
    way_out = owed.way_out(conversation, conversation.refused_at.get(successor))
    message = f"The model ended without calling {successor}, after it was told: {told} {way_out}"
    call.step.error = "The answer was not accepted."
    yield from calls.finish(call, Outcome.FAILED)
    yield from _stop(conversation, handoffs.stop(Code.HANDOFF_REQUIRED, message))


def _stop(conversation: Conversation, verdict: Verdict) -> Flow[None]:
    session = conversation.session
    session.stop.verdict, conversation.broke_off = verdict, True
    conversation.stop = yield from handoffs.park(session, verdict)
    raise conversation.stop


def failed(conversation: Conversation, call: Admitted, error: BaseException) -> Flow[bool]:
    """Learn what the model's error shows. True if it is a short limit, which `begin` waits out."""
    session = conversation.session
    journal.keep_error(call.step, error, session.active.secrets)
    passing = failures.of_model(call, error)
    yield from calls.finish(call, Outcome.FAILED)
    session.plan.spent[call.step.capability] -= 1
    conversation.broke_off = True
    if verdict := (yield from failures.loss_behind(call, wait=False)) or passing:
        _refused(conversation, verdict)
    else:  # The request itself is at fault, and waiting will not mend it.
        conversation.refusals, session.stop.verdict = [], None
    if failures.losses_of(call) != {Code.RATE_LIMITED}:
        return False
    conversation.turn.limited += 1
    patient = conversation.turn.limited < MOST_RATE_LIMITS
    return patient and not (yield from failures.loss_behind(call))


def _refused(conversation: Conversation, verdict: Verdict) -> None:
    """The run ends parked unless another model answers. It can go on once any of them is back."""
    conversation.refusals.append(verdict)
    conversation.broke_off = True
    timed = [(one.retry_at, n) for n, one in enumerate(conversation.refusals) if one.retry_at]
    conversation.session.stop.verdict = conversation.refusals[min(timed)[1] if timed else -1]


def give_up(conversation: Conversation) -> Flow[Parked | None]:
    """The framework has no model left. None if that is not because of a loss."""
    session = conversation.session
    if not conversation.refusals:
        return None
    return (yield from handoffs.park(session, session.stop.verdict or conversation.refusals[-1]))


@contextmanager
def noting_errors(conversation: Conversation) -> Iterator[None]:
    """Around a turn or a whole conversation, whose error the program may go on from."""
    try:
        yield
    except ParkedUnlessCaught as parked:
        stops.note(conversation, brief := parked.brief())
        stops.stands_for(brief, parked)
        raise
    except BaseException as error:
        stops.note(conversation, error)
        raise


class ParkedUnlessCaught(Parked):
    """For an adapter that cannot see whether a fallback is waiting to catch a model's error.

    The run is parked when the handoff is first asked for, as leaving the run does.
    """

    def __init__(self, conversation: Conversation) -> None:
        verdict = conversation.session.stop.verdict or conversation.refusals[-1]
        code, retry_at = str(verdict.code), verdict.retry_at
        Refused.__init__(
            self, code, verdict.directive, successor=verdict.successor, retry_at=retry_at
        )
        self._session, self._verdict = conversation.session, verdict

    @cached_property
    def handoff(self) -> Handoff:  # type: ignore[override]
        return drive(handoffs.park(self._session, self._verdict)).handoff

    def brief(self) -> Parked:
        """As much as is kept of any `Parked` that is replayed, without parking the run."""
        access, run, verdict = self._session.access, self._session.id, self._verdict
        handoff = Handoff(
            run=run,
            caller=access.caller,
            code=str(verdict.code),
            reason=verdict.directive,
            created_at=moment(access.clock.now()),
            findings=verdict.findings,
            successor=verdict.successor,
            retry_at=verdict.retry_at,
            counts={},
            done=[],
            in_flight=[],
            unknown=[],
            undone=[],
            half_done_groups=[],
            left=None,
            state={},
            stale_state=[],
            next_command=next_command(run, [], access.store.name),
        )
        return Parked(handoff)
