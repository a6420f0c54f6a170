"""Steps that must all happen or all be undone."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from lameduck import journal
from lameduck.capabilities import tools
from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed
from lameduck.core.raised import is_pause
from lameduck.core.receipts import Kind
from lameduck.core.run_states import RunState
from lameduck.core.steps import UNDO, UNSETTLED, State, Step
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, poll, transact
from lameduck.errors import LameduckError, Parked, Refused, StoreError
from lameduck.runs import group_leases, handoffs, settling, stepping
from lameduck.runs.carrying_on import successors
from lameduck.runs.failures import paths, rollbacks
from lameduck.runs.plan import Portion
from lameduck.runs.session import Group, Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.values import codec

_NO_UNDO = (
    Code.NO_MONITORING,
    Code.STEP_MISMATCH,
    Code.RESULT_UNAVAILABLE,
    Code.RUN_BUSY,
    Code.INTERRUPTED,
)
"""Stops that say nothing against the group's work."""


def close(group: Group, error: BaseException | None) -> Flow[None]:
    """Leave a group: mark it whole, or undo it as far as is safe."""
    session = group.session
    group.closed = True
    try:
        if error is not None and (is_pause(error) or not isinstance(error, Exception)):
            return  # An interrupt, a cancellation or a pause leaves it as a kill would.
        yield from poll(lambda: not group.busy, session.plan.policy.spans.max_wait / SECOND)
        ours = (one for one in handoffs.errors_in(error) if isinstance(one, LameduckError))
        failure = group.stop or next(ours, error)
        if failure is None and not group.unknown and not group.busy:
            if group.ids:
                yield from transact(
                    session.access.store, Mode.WRITE, _close, session, group.ids, None
                )
            yield from group_leases.release(session, group.ids)
            return
        code = failure.code if isinstance(failure, Refused) else None
        if isinstance(failure, StoreError) or code in _NO_UNDO or session.entry.left:
            obstacle = None
        elif failure is None:
            obstacle = handoffs.unknown_outcome(min(group.unknown | group.busy))
        else:
            half_done = yield from transact(
                session.access.store, Mode.READ, runs.open_groups, session.id
            )
            obstacle = yield from _unwind(session, group.ids.intersection(half_done), group, ())
            yield from group_leases.release(session, group.ids.difference(half_done))
            if obstacle is None:
                yield from paths.note_undone(group, error or failure)
                yield from successors.move_after(group, failure)
        yield from _report(session, failure, obstacle, raised=error is not None)
    finally:
        session.active.groups.discard(group)


def _report(
    session: Session, failure: BaseException | None, obstacle: Verdict | None, *, raised: bool
) -> Flow[None]:
    """Bring the handoff up to date with what the undo did, and say if the group is not whole."""
    findings = [*failure.handoff.findings] if handoffs.is_own(failure, session) else []
    if paths.was_replayed(failure):  # It stopped an earlier entry, and not this one.
        findings = []
    if obstacle:
        findings += [finding for finding in obstacle.reasons if finding not in findings]
    if findings:
        known = session.stop.verdict or Verdict.of([])
        verdict = Verdict(
            Verdict.of(findings).action, tuple(findings), known.deprecation, known.downgrade
        )
        session.stop.verdict = verdict if session.stop.verdict or obstacle else None
        parked = yield from handoffs.park(session, verdict)
        if handoffs.is_own(failure, session):
            failure.revise(parked.handoff)
        failure = failure or parked
    if failure and not raised:
        raise failure


def rollback(session: Session, given: Sequence[Tool[..., Any]], everything: bool) -> Flow[None]:
    """Undo the half-done groups, or all writes. Raises `Parked` if something stands in the way."""

    def extent(tx: Tx) -> list[str] | None:
        session.fence(tx)
        whole_run = everything or not steps.any_grouped(tx, session.chain)
        return None if whole_run else runs.open_groups(tx, session.id)

    if (
        session.active.keys
        or session.active.writes
        or any(group.admitted for group in session.active.groups)
    ):
        raise Refused(
            Code.RUN_BUSY, "A run cannot roll back from inside one of its steps or groups."
        )
    if rollbacks.was_made_before(session):
        session.stop.clear()
        return
    groups = yield from transact(session.access.store, Mode.WRITE, extent)
    undone = yield from transact(
        session.access.store, Mode.READ, rollbacks.about_to_undo, session, groups
    )
    if obstacle := (yield from _unwind(session, groups, None, given)):
        session.stop.verdict = obstacle
        raise (yield from handoffs.park(session, obstacle))
    session.stop.clear()
    yield from transact(session.access.store, Mode.SYNCED, _rolled_back, session)
    rollbacks.note(session, undone)


def _rolled_back(tx: Tx, session: Session) -> None:
    session.fence(tx)
    session.move(tx, RunState.ROLLED_BACK)
    rollbacks.drop_those_ahead(tx, session)


def _unwind(
    session: Session,
    groups: Collection[str] | None,
    group: Group | None,
    given: Sequence[Tool[..., Any]],
) -> Flow[Verdict | None]:
    """Undo steps, the latest first. Returns what stopped that, if anything did."""
    if groups is not None and not groups:
        return None
    store, calls = session.access.store, group.calls if group else {}
    stored = yield from transact(store, Mode.READ, steps.in_groups, session.chain, groups)
    if unsettled := [s for s in stored if s.state == State.UNKNOWN and s.key in calls]:
        for one in unsettled:
            yield from settling.settle(session, one, calls[one.key], wait=False)
        stored = yield from transact(store, Mode.READ, steps.in_groups, session.chain, groups)
    named = {**session.active.tools, **{(tool.capability, tool.name): tool for tool in given}}
    plan: list[tuple[Step, Tool[..., Any] | None]] = []
    obstacle = None
    for one in stored:
        tool = None
        if one.state in UNSETTLED:
            obstacle = handoffs.unknown_outcome(one.key, " Its group is not undone past it.")
        elif one.effect != "read" and one.state in (State.DONE, State.UNDOING):
            tool = calls[one.key][0] if one.key in calls else named.get((one.capability, one.tool))
            tool = tool or tools.find(one.capability, one.tool)
            obstacle = _lacks_undo(one, tool)
        if obstacle:
            break
        if one.state != State.UNDONE:
            plan.append((one, tool))
    needs = Counter(tool.undo.capability for _, tool in plan if tool and tool.undo)
    watches = session.access.probes.among(needs)
    now = session.access.clock.now()
    stale = [watch for watch in watches if watch.older_than(watch.max_age, now)]
    yield from session.access.probes.look(stale, session.entry.loop)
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
        yield from group_leases.release(
            session, list(session.active.leases) if groups is None else groups
        )
    return obstacle


def _lacks_undo(step: Step, tool: Tool[..., Any] | None) -> Verdict | None:
    if tool is None:
        why = f"this process does not know which function {step.tool} is. Pass it to rollback()"
    elif tool.undo is None:
        why = f"{step.tool} has no undo. Resume the run to finish its group"
    else:
        return None
    return handoffs.stop(Code.GROUP_INCOMPLETE, f"Step {step.key!r} stands, as {why}.")


def _can_undo(tx: Tx, session: Session, needs: Counter[str], groups: Collection[str]) -> Verdict:
    now = session.access.clock.now()
    leased = {name for group in groups for name in group_leases.covering(session, group, now)}
    portion = Portion(whole=False, extra=needs, admitted=True, undoing=True, leased=leased)
    return session.plan.ask(session.plan.gate(tx, now), portion)[0]


def _void(session: Session, step: Step) -> Flow[None]:
    yield from transact(
        session.access.store, Mode.WRITE, journal.void, step, session.access.clock.now()
    )
    session.stop.changes += 1
    if step.state == State.DONE or step.key in session.plan.skipped:
        session.plan.skipped.discard(step.key)
        session.plan.spent[step.capability] -= 1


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
        result = yield from stepping.undo(session, step, tool, arguments, results)
    except Parked as parked:
        return Verdict.of(list(parked.handoff.findings))
    if result.error is None:
        return None
    if not isinstance(result.error, Exception):
        raise result.error
    why = scrubbed(f"{type(result.error).__name__}: {result.error}")
    undo = yield from transact(
        session.access.store, Mode.READ, steps.get, step.chain, UNDO + step.key
    )
    if undo and undo.state in UNSETTLED:
        return handoffs.unknown_outcome(undo.key, f" It raised {why}.")
    return handoffs.stop(Code.GROUP_INCOMPLETE, f"Step {step.key!r} stands; its undo failed: {why}")


def _close(
    tx: Tx, session: Session, groups: Collection[str] | None, undone: list[str] | None
) -> None:
    session.fence(tx)
    for name in runs.open_groups(tx, session.id) if groups is None else groups:
        runs.close_group(tx, session.id, name)
    if undone is not None:
        session.stop.changes += 1
        facts = {"action": "rolled_back", "steps": len(undone), "undone": undone[:200]}
        receipts.append(tx, session.chain, Kind.HANDLING, session.access.clock.now(), facts)
