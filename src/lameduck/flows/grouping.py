"""Steps that must all happen or all be undone."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed
from lameduck.core.receipts import Kind
from lameduck.core.steps import UNDO, UNSETTLED, RunState, State, Step
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.errors import LameduckError, Parked, Refused, StoreError
from lameduck.flows import asking, journal, leasing, parking, probing, settling, stepping, tools
from lameduck.flows.asking import Scope
from lameduck.flows.effects import Flow, poll, transact
from lameduck.flows.session import Group, Session
from lameduck.flows.tools import Tool
from lameduck.store import codec, receipts, runs, standings, steps
from lameduck.store.database import Mode, Tx

_NO_UNDO = (Code.NO_MONITORING, Code.STEP_MISMATCH, Code.RESULT_UNAVAILABLE, Code.RUN_BUSY)
"""Stops that say nothing against the group's work."""


def close(group: Group, error: BaseException | None) -> Flow[None]:
    """Leave a group: mark it whole, or undo it as far as is safe."""
    session = group.session
    group.closed = True
    try:
        if error is not None and not isinstance(error, Exception):
            return  # An interrupt or a cancellation leaves it as a kill would, to be resumed.
        yield from poll(lambda: not group.busy, session.policy.spans.max_wait / SECOND)
        ours = (one for one in parking.errors_in(error) if isinstance(one, LameduckError))
        failure = group.stop or next(ours, error)
        if failure is None and not group.unknown and not group.busy:
            if group.ids:
                yield from transact(session.store, Mode.WRITE, _close, session, group.ids, None)
            yield from leasing.release(session, group.ids)
            return
        code = failure.code if isinstance(failure, Refused) else None
        if isinstance(failure, StoreError) or code in _NO_UNDO or session.owner is None:
            obstacle = None
        elif failure is None:
            obstacle = parking.unknown_outcome(min(group.unknown | group.busy))
        else:
            half_done = yield from transact(session.store, Mode.READ, runs.open_groups, session.id)
            obstacle = yield from _unwind(session, group.ids.intersection(half_done), group, ())
            yield from leasing.release(session, group.ids.difference(half_done))
        yield from _report(session, failure, obstacle, raised=error is not None)
    finally:
        session.groups.discard(group)


def _report(
    session: Session, failure: BaseException | None, obstacle: Verdict | None, *, raised: bool
) -> Flow[None]:
    """Bring the handoff up to date with what the undo did, and say if the group is not whole."""
    findings = [*failure.handoff.findings] if parking.is_own(failure, session) else []
    if obstacle:
        findings += [finding for finding in obstacle.reasons if finding not in findings]
    if findings:
        known = session.refusal or Verdict.of([])
        verdict = Verdict(
            Verdict.of(findings).action, tuple(findings), known.deprecation, known.downgrade
        )
        session.refusal = verdict if session.refusal or obstacle else None
        parked = yield from parking.park(session, verdict)
        if parking.is_own(failure, session):
            failure.revise(parked.handoff)
        failure = failure or parked
    if failure and not raised:
        raise failure


def rollback(session: Session, given: Sequence[Tool[..., Any]], everything: bool) -> Flow[None]:
    """Undo the half-done groups, or all writes. Raises `Parked` if something stands in the way."""

    def extent(tx: Tx) -> list[str] | None:
        parking.fence(tx, session)
        whole_run = everything or not steps.any_grouped(tx, session.chain)
        return None if whole_run else runs.open_groups(tx, session.id)

    if session.busy or any(group.admitted for group in session.groups):
        raise Refused(
            Code.RUN_BUSY, "A run cannot roll back from inside one of its steps or groups."
        )
    groups = yield from transact(session.store, Mode.WRITE, extent)
    if obstacle := (yield from _unwind(session, groups, None, given)):
        session.refusal = obstacle
        raise (yield from parking.park(session, obstacle))
    session.refusal = None
    yield from transact(session.store, Mode.SYNCED, _rolled_back, session)


def _rolled_back(tx: Tx, session: Session) -> None:
    parking.fence(tx, session)
    now = session.clock.now()
    receipts.append(tx, session.chain, Kind.COMPLETION, now, {"outcome": RunState.ROLLED_BACK})
    runs.set_state(tx, session.id, RunState.ROLLED_BACK, now)
    session.assign(tx, state=RunState.ROLLED_BACK)


def _unwind(
    session: Session,
    groups: Collection[str] | None,
    group: Group | None,
    given: Sequence[Tool[..., Any]],
) -> Flow[Verdict | None]:
    """Undo steps, the latest first. Returns what stopped that, if anything did."""
    if groups is not None and not groups:
        return None
    store, calls = session.store, group.calls if group else {}
    stored = yield from transact(store, Mode.READ, steps.in_groups, session.chain, groups)
    if unsettled := [s for s in stored if s.state == State.UNKNOWN and s.key in calls]:
        for one in unsettled:
            yield from settling.settle(session, one, calls[one.key], wait=False)
        stored = yield from transact(store, Mode.READ, steps.in_groups, session.chain, groups)
    named = {**session.tools, **{(tool.capability, tool.name): tool for tool in given}}
    plan: list[tuple[Step, Tool[..., Any] | None]] = []
    obstacle = None
    for one in stored:
        tool = None
        if one.state in UNSETTLED:
            obstacle = parking.unknown_outcome(one.key, " Its group is not undone past it.")
        elif one.effect != "read" and one.state in (State.DONE, State.UNDOING):
            tool = calls[one.key][0] if one.key in calls else named.get((one.capability, one.tool))
            tool = tool or tools.find(one.capability, one.tool)
            obstacle = _lacks_undo(one, tool)
        if obstacle:
            break
        if one.state != State.UNDONE:
            plan.append((one, tool))
    needs = Counter(tool.undo.capability for _, tool in plan if tool and tool.undo)
    watches = {watch for name in needs for watch in session.access.watching(name)}
    now = session.clock.now()
    stale = [watch for watch in watches if watch.older_than(watch.max_age, now)]
    yield from probing.look(session.access, stale, session.loop)
    verdict = yield from transact(store, Mode.READ, _can_undo, session, needs, groups or ())
    if verdict.stops:
        return verdict
    for one, tool in plan:
        if tool is None:
            yield from _void(session, one)
        elif stopped := (yield from _undo(session, one, tool, group)):
            return stopped
    if obstacle is None:
        keys = [one.key for one, tool in plan if tool]
        yield from transact(store, Mode.SYNCED, _close, session, groups, keys)
        yield from leasing.release(session, list(session.leases) if groups is None else groups)
    return obstacle


def _lacks_undo(step: Step, tool: Tool[..., Any] | None) -> Verdict | None:
    if tool is None:
        why = f"this process does not know which function {step.tool} is. Pass it to rollback()"
    elif tool.undo is None:
        why = f"{step.tool} has no undo. Resume the run to finish its group"
    else:
        return None
    return parking.stop(Code.GROUP_INCOMPLETE, f"Step {step.key!r} stands, as {why}.")


def _can_undo(tx: Tx, session: Session, needs: Counter[str], groups: Collection[str]) -> Verdict:
    now = session.clock.now()
    leased = {name for group in groups for name in leasing.covering(session, group, now)}
    scope = Scope(whole=False, extra=needs, admitted=True, undoing=True, leased=leased)
    return asking.ask(tx, session, standings.revision(tx), scope, now)[0]


def _void(session: Session, step: Step) -> Flow[None]:
    yield from transact(session.store, Mode.WRITE, journal.void, step, session.clock.now())
    session.changes += 1
    if step.state == State.DONE or step.key in session.skipped:
        session.skipped.discard(step.key)
        session.spent[step.capability] -= 1


def _undo(
    session: Session, step: Step, tool: Tool[..., Any], group: Group | None
) -> Flow[Verdict | None]:
    call = group.calls.get(step.key) if group else None
    arguments = tool.named(*call[1:]) if call else None
    if group and arguments:
        for name, body in group.passed_as.get(step.key, {}).items():
            arguments[name] = codec.as_it_was(arguments[name], body, tool.namespace)
    results = group.results if group else None
    try:
        outcome = yield from stepping.undo(session, step, tool, arguments, results)
    except Parked as parked:
        return Verdict.of(list(parked.handoff.findings))
    if outcome.error is None:
        return None
    if not isinstance(outcome.error, Exception):
        raise outcome.error
    why = scrubbed(f"{type(outcome.error).__name__}: {outcome.error}")
    undo = yield from transact(session.store, Mode.READ, steps.get, step.chain, UNDO + step.key)
    if undo and undo.state in UNSETTLED:
        return parking.unknown_outcome(undo.key, f" It raised {why}.")
    return parking.stop(Code.GROUP_INCOMPLETE, f"Step {step.key!r} stands; its undo failed: {why}")


def _close(
    tx: Tx, session: Session, groups: Collection[str] | None, undone: list[str] | None
) -> None:
    parking.fence(tx, session)
    for name in runs.open_groups(tx, session.id) if groups is None else groups:
        runs.close_group(tx, session.id, name)
    if undone is not None:
        session.changes += 1
        facts = {"action": "rolled_back", "steps": len(undone), "undone": undone[:200]}
        receipts.append(tx, session.chain, Kind.HANDLING, session.clock.now(), facts)
