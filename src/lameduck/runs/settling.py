"""Settling an unknown write by asking its tool, never by a guess."""

from lameduck import journal
from lameduck.core.masks import scrubbed
from lameduck.core.outcomes import Outcome
from lameduck.core.steps import UNDO, UNSETTLED, State, Step
from lameduck.core.times import MINUTE, SECOND, show_time
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import CallFunction, Flow, Result, count, sleep_until, transact
from lameduck.runs import handoffs
from lameduck.runs.admission import Admitted, Request, Verifying
from lameduck.runs.session import Invocation, Session
from lameduck.store import steps
from lameduck.store.database import Mode, Tx

_FIRST_PAUSE, _LONGEST_PAUSE = 2 * SECOND, MINUTE


def is_due(call: Admitted, request: Request, invocation: Invocation, outcome: Outcome) -> bool:
    """Whether a call that has just raised is settled now, so that its job can go on by itself."""
    session, on_error = call.session, request.on_error
    wanted = on_error.verifies and on_error.retries and session.plan.policy.retries
    can_ask = session.entry.job is not None and invocation[0].verify is not None
    return wanted and can_ask and request.effect == "write" and outcome is Outcome.LOST


def settle(
    session: Session, step: Step, invocation: Invocation, *, wait: bool
) -> Flow[Verdict | None]:
    """None once the step is settled, else why it is not. It is asked about all through a wait."""
    tool, args, kwargs = invocation
    if tool.verify is None:
        return handoffs.unknown_outcome(step.key)
    landed = (step.ended or step.started) + tool.lands_within
    patience, pause = session.plan.policy.spans.max_wait if wait else 0, _FIRST_PAUSE
    stopping = session.entry.job.stopping if session.entry.job else None
    while True:
        asked = session.access.clock.now()
        answer: Result = yield CallFunction(tool.verify, args, kwargs, Verifying(session, step))
        if answer.error is not None:
            if not isinstance(answer.error, Exception):
                raise answer.error
            why = scrubbed(f"{type(answer.error).__name__}: {answer.error}")
            return handoffs.unknown_outcome(step.key, f" Its verify failed ({why}).")
        happened = answer.value is not None and answer.value is not False
        if happened and _is_false(answer.value):
            why = f" Its verify returned {scrubbed(repr(answer.value))}, which could mean either."
            return handoffs.unknown_outcome(step.key, why)
        if happened or asked >= landed:
            value = None if answer.value is True else answer.value
            yield from transact(
                session.access.store, Mode.WRITE, _record, session, step, happened, value
            )
            return None
        if landed - asked > patience or (stopping and stopping.done()):
            why = f" Its verify says no, but the call could still land until {show_time(landed)}."
            return handoffs.unknown_outcome(step.key, why, landed)
        yield from sleep_until(session.access.clock, min(asked + pause, landed), stopping)
        pause = min(2 * pause, _LONGEST_PAUSE)
        timing = session.plan.timing  # The wait says nothing of how long a step takes.
        timing.last_step = timing.last_planned_step = session.access.clock.now()


def _is_false(value: object) -> bool:
    try:
        return not value
    except (TypeError, ValueError):  # An array has no truth of its own.
        return False


def _record(tx: Tx, session: Session, step: Step, happened: bool, value: object) -> None:
    session.fence(tx)
    current = steps.get(tx, step.chain, step.key)
    if current is None or current.state not in UNSETTLED:
        return
    # Its outcome could not be stored at the time, though this owner lives.
    steps.set_state(tx, step.chain, step.key, State.UNKNOWN)
    journal.resolve(tx, step.chain, step.key, happened, value, session.access.clock.now(), "verify")
    session.stop.changes += 1
    if not happened and not step.key.startswith(UNDO):
        count(tx, session.plan.spent, step.capability, -1)
