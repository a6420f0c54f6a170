"""Stopping at a safe point, with a signed handoff."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, TypeGuard

from msgspec.structs import replace

from lameduck import journal, telemetry
from lameduck.core.codes import Code
from lameduck.core.handoff import CONVERSATIONS, MOST_STEPS, Handoff, StepNote, next_command
from lameduck.core.masks import masked
from lameduck.core.receipts import Kind, run_chain
from lameduck.core.run_states import RunState
from lameduck.core.steps import UNDO, State, Step
from lameduck.core.times import micros, moment
from lameduck.core.verdict import Action, DeprecationVerdict, Finding, Topic, Verdict
from lameduck.effects.flow import Flow, assign, transact
from lameduck.errors import Parked
from lameduck.runs import states
from lameduck.runs.agents import transcripts
from lameduck.runs.session import Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.keys import signer
from lameduck.store.step_index import StepIndex
from lameduck.store.values import codec, results

_SHORTEST_HANDLE = 3


def stop(code: Code, message: str, retry: int | None = None) -> Verdict:
    """A verdict about the run itself, not about a capability."""
    at = None if retry is None else moment(retry)
    return Verdict.of([Finding(None, Topic.RUN, Action.HALT, code, message, retry_at=at)])


def unknown_outcome(key: str, more: str = "", retry: int | None = None) -> Verdict:
    message = f"Step {key!r} may or may not have happened, so it is not repeated.{more}"
    return stop(
        Code.OUTCOME_UNKNOWN, f"{message} Check, then say which with lameduck resolve.", retry
    )


def park(session: Session, verdict: Verdict) -> Flow[Parked]:
    """Commit a handoff. The session stays open, and a later step that fits resumes it."""
    if verdict.code == Code.OUTCOME_UNKNOWN:  # Someone may settle it before the run is left.
        session.stop.verdict = session.stop.verdict or verdict
    handoff = yield from transact(session.access.store, Mode.SYNCED, park_in, session, verdict)
    return Parked(handoff)


def park_in(tx: Tx, session: Session, verdict: Verdict) -> Handoff:
    session.fence(tx)
    held = session.stop.handoff
    if (
        held
        and session.state == RunState.PARKED
        and session.stop.changes == session.stop.changes_handed_off
        and _gist(held.findings) == _gist(verdict.findings)
    ):
        return held
    caller, now = session.access.caller, session.access.clock.now()
    handoff = hand_off(tx, session.id, caller, verdict, now, session.stop.index)
    assign(tx, session, state=RunState.PARKED)
    assign(tx, session.stop, handoff=handoff, changes_handed_off=session.stop.changes)
    return handoff


def _gist(findings: tuple[Finding, ...]) -> list[object]:
    return [
        (f.capability or f.message, f.code, f.action, f.deadline, f.successor) for f in findings
    ]


def errors_in(error: BaseException | None) -> Iterator[BaseException]:
    """A task group raises its tasks' errors together."""
    if isinstance(error, BaseExceptionGroup):
        for one in error.exceptions:
            yield from errors_in(one)
    elif error is not None:
        yield error


def is_own(error: BaseException | None, session: Session) -> TypeGuard[Parked]:
    """It says that this run parked, and not another that was entered inside it."""
    return isinstance(error, Parked) and error.handoff.run == session.id


def hand_off(
    tx: Tx, run: str, caller: str, verdict: Verdict, now: int, index: StepIndex | None = None
) -> Handoff:
    """Park a run and write its handoff, from what the store holds."""
    chain = run_chain(run)
    index = index or StepIndex(chain)
    handoff = _describe(tx, run, caller, verdict, now, index)
    flying = index.latest(tx, State.STARTED, MOST_STEPS)
    manifest = journal.manifest(flying, "kept when it arrives, else unknown")
    receipts.append(tx, chain, Kind.IN_FLIGHT, now, manifest)
    footprint = {"left": handoff.left, "dependent_state": handoff.stale_state}
    receipts.append(tx, chain, Kind.FOOTPRINT, now, footprint)
    row = runs.get(tx, run)
    assert row is not None
    retry = None if handoff.retry_at is None else micros(handoff.retry_at)
    saved = {"code": handoff.code, "saved": list(handoff.state)}
    states.move(tx, run, row.state, RunState.PARKED, now, saved, code=handoff.code, retry_at=retry)
    imminent, required = (
        DeprecationVerdict.DEPRECATION_IMMINENT,
        DeprecationVerdict.HANDOFF_REQUIRED,
    )
    facts = {
        "plan": "hand_off",
        "code": handoff.code,
        "findings": verdict.findings,
        "deprecation": {
            n: required if v is imminent else v for n, v in verdict.deprecation.items()
        },
        "downgrade": verdict.downgrade,
        "handoff": sha256(handoff.statement()).hexdigest(),
    }
    receipts.append(tx, chain, Kind.COMPLETION, now, facts, signed=True)
    receipts.seal(tx, chain)
    if row.state != RunState.PARKED:
        telemetry.parking(tx, handoff)
    runs.put_handoff(tx, handoff)
    return handoff


def _describe(
    tx: Tx, run: str, caller: str, verdict: Verdict, now: int, index: StepIndex
) -> Handoff:
    """A run's signed handoff. Nothing is written."""
    index.catch_up(tx)
    counts = index.counts()
    done, flying, unknown, undone = (
        index.latest(tx, state, MOST_STEPS)
        for state in (State.DONE, State.STARTED, State.UNKNOWN, State.UNDONE)
    )
    totals = {need.capability: need.total for need in runs.needs(tx, run) if need.total is not None}
    left = {name: n for name, total in totals.items() if (n := total - index.spent(name)) > 0}
    saved = runs.saved(tx, run)
    state = {name: codec.unmasked(value) for name, _, value in saved}
    lost = {finding.capability for finding in verdict.reasons}
    handles = _handles(tx, [step for step in done + undone if step.capability in lost and saved])
    stale = [
        name
        for name, depends_on, body in saved
        if (depends_on in lost if depends_on else handles & {*_leaves(results.compared(body))})
    ]
    said = transcripts.of_run(tx, run)
    handoff = Handoff(
        run=run,
        caller=caller,
        code=str(verdict.code),
        reason=verdict.directive,
        created_at=moment(now),
        findings=verdict.findings,
        successor=verdict.successor,
        retry_at=verdict.retry_at,
        counts={
            **counts,
            **({"unknown": len(unknown)} if len(unknown) > counts["unknown"] else {}),
        },
        done=_notes([step for step in done if not step.key.startswith(UNDO)]),
        in_flight=_notes(flying),
        unknown=_notes(unknown),
        undone=_notes(undone),
        half_done_groups=runs.open_groups(tx, run),
        left=left if totals else None,
        state=masked(state) | ({CONVERSATIONS: said} if said else {}),
        stale_state=stale,
        next_command=next_command(run, _notes(unknown), tx.database.name),
        signer=signer().public,
    )
    return replace(handoff, signature=signer().sign(handoff.statement()))


def saved_depends_on(tx: Tx, run: str, capability: str) -> bool:
    """Whether a handoff would call some of the run's state stale, if it lost this capability."""
    if not runs.saved(tx, run):
        return False
    loss = Finding(capability, Topic.LOSS, Action.HALT, Code.TOOL_RETIRED, "")
    index = StepIndex(run_chain(run))
    return bool(_describe(tx, run, "", Verdict.of([loss]), tx.now(), index).stale_state)


def _notes(found: list[Step]) -> list[StepNote]:
    return [StepNote(step.key, step.capability, step.tool, step.group) for step in found]


def _handles(tx: Tx, answers: list[Step]) -> set[object]:
    """What a capability handed out, such as a cart's id. Nothing marks these among its results."""
    bodies = (steps.payload(tx, step, "result") for step in answers)
    return {leaf for body in bodies if body for leaf in _leaves(results.compared(body))}


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif type(value) in (str, int) and len(str(value)) >= _SHORTEST_HANDLE:
        yield value
