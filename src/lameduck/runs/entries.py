"""Entering a run, and planning in it."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any

from lameduck import journal
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.evidence import gist
from lameduck.core.receipts import START, Kind
from lameduck.core.run_states import CLOSED, RunState
from lameduck.core.steps import State
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, assign, poll, transact
from lameduck.effects.owning import new_owner
from lameduck.errors import Parked, Refused, StoreError
from lameduck.runs import due_probes, findings, group_leases, handoffs, leaving, recovery
from lameduck.runs.carrying_on import successors
from lameduck.runs.failures import paths
from lameduck.runs.plan import Portion, Timing
from lameduck.runs.session import Group, Ownership, Session
from lameduck.runs.shortlist import FEW
from lameduck.store import demand, leases, receipts, runs, standings, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures.step_errors import ErrorKind
from lameduck.store.jobs import history
from lameduck.store.keys import signer
from lameduck.store.runs import NeedRow, RunRow
from lameduck.store.values import codec, results


def enter(session: Session, *, judged: bool = True) -> Flow[None]:
    """Become the run's owner, and park at once if its needs do not fit. Leaving must follow."""
    signer()  # A key that cannot be made has to show before the first effect.
    if session.access.unstored_limits:
        yield from session.access.store_limits()
    if leaving.lingers(session):
        patience = session.plan.policy.spans.max_wait / SECOND
        yield from poll(lambda: not leaving.lingers(session), patience)
    owner = yield from new_owner(session.access.store)
    judge_now = judged and not session.access.probes.watches
    try:
        verdict = yield from transact(
            session.access.store, Mode.WRITE, _claim, session, owner, judge_now
        )
    except (StoreError, KeyboardInterrupt):
        if session.owner != owner:  # The claim may have been committed all the same.
            session.access.store.drop_owner(owner)
            session.access.store.eventually(leaving.give_up, session)
        raise
    finally:
        if session.owner != owner:
            session.access.store.drop_owner(owner)
    if judged and not judge_now:
        yield from due_probes.for_needs(session, everything=True)
        verdict = yield from transact(session.access.store, Mode.WRITE, _start, session)
    if verdict and verdict.stops:
        session.stop.verdict = verdict
        raise (yield from handoffs.park(session, verdict))


def _claim(tx: Tx, session: Session, owner: str, judge_now: bool) -> Verdict | None:
    tx.lock(session.chain)
    run, caller, now = session.id, session.access.caller, session.access.clock.now()
    row = runs.get(tx, run)
    needs: list[NeedRow] = []
    spent: Counter[str] = Counter()
    saved: dict[str, bytes] = {}
    assign(tx, session.entry, new=row is None)
    exclusive = session.ownership is Ownership.EXCLUSIVE
    if row and exclusive and not session.entry.take_over:
        recovery.check_caller(row, caller)
    if row is None:
        tx.links[session.chain] = START
        nonce = os.urandom(16).hex()
        row = RunRow(run, caller, RunState.RUNNING.value, None, nonce, None, None, None, now, now)
    elif row.state in CLOSED:
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} {CLOSED[RunState(row.state)]}.")
    elif tx.alive(row.owner) and not session.shared:
        raise Refused(Code.RUN_BUSY, f"Run {run!r} has a live owner. Wait until it is left.")
    else:
        states, spent = steps.tally(tx, session.chain)
        if row.owner or states[State.STARTED]:
            journal.abandon(tx, session.chain, now, dead_only=session.shared)
            demand.unreserve(tx, run)
        needs = runs.needs(tx, run)
        if exclusive:
            paths.load(tx, session, spent, row.state)
        assign(tx, session.active, leases=leases.held(tx, run), moved=history.successions(tx, run))
        saved = {name: value for name, _, value in runs.saved(tx, run)}
    row.owner, row.caller = owner, caller
    runs.put(tx, row)
    declared = session.entry.declared
    if declared is None:
        declared = {need.capability: need.declared for need in needs if need.declared is not None}
    depends = session.plan.depends | {need.capability for need in needs if need.depends}
    assign(tx, session, owner=owner, nonce=row.nonce, state=row.state, saved=saved)
    assign(tx, session.entry, declared=declared)
    assign(tx, session.plan, spent=spent, depends=depends, timing=Timing(now, now, now))
    if session.shared or row.state == RunState.FINISHED:
        totals = {need.capability: need.total for need in needs if need.total is not None}
        assign(tx, session.plan, totals=totals if session.shared else declared)
    else:
        _plan(tx, session, declared, {need.capability: need.total for need in needs})
    if session.entry.job:
        session.entry.job.entered(tx, session)
    verdict = _start(tx, session) if judge_now else None
    if session.entry.new:
        runs.expect(tx, run, owner, exclusive)
    return verdict


def _start(tx: Tx, session: Session) -> Verdict | None:
    """The verdict before a run starts. None where it only has to be given before a new step."""
    if session.state == RunState.FINISHED:
        return None
    tx.lock(session.chain)
    now = session.access.clock.now()
    if seen := {
        n: gist(w.saw)
        for n, w in session.access.probes.watches.items()
        if n in session.entry.probed
    }:
        receipts.append(tx, session.chain, Kind.MONITORING, now, {"saw": seen})
    verdict = _judge(tx, session)
    # A half-done group has to be reached, to be finished or undone.
    if verdict.stops and (_lenient(session) or runs.open_groups(tx, session.id)):
        return None
    if not verdict.stops and session.state != RunState.RUNNING:
        session.move(tx, RunState.RUNNING, {"from": session.state, "saved": sorted(session.saved)})
    return verdict


def _lenient(session: Session) -> bool:
    return session.plan.policy.partial or session.observe


def _judge(tx: Tx, session: Session, added: Collection[str] = ()) -> Verdict:
    now, plan = session.access.clock.now(), session.plan
    portion = Portion(writes=False, added=added, handed_off=session.state == RunState.PARKED)
    revision = standings.revision(tx, recent=session.entry.new and not session.plan.passed)
    verdict, needs = plan.ask(plan.gate(tx, now, revision), portion)
    if verdict.stops and not _lenient(session) and successors.move(tx, session, verdict):
        return _judge(tx, session)
    footprint = {
        "caller": session.access.caller,
        "left": {name: session.plan.left(name) for name in added or session.plan.totals} or None,
        "policy": session.plan.policy.record(),
        "action": verdict.action,
        "deprecation": verdict.deprecation,
        "downgrade": verdict.downgrade,
    }
    receipts.append(tx, session.chain, Kind.FOOTPRINT, now, footprint)
    findings.record(tx, session, verdict, now)
    plan.book(tx, verdict, needs, session.owner, observe=session.observe)
    return verdict


def _plan(
    tx: Tx, session: Session, totals: dict[str, int], before: Mapping[str, int | None]
) -> None:
    if moved := session.active.moved:
        totals = successors.moved_needs(session.plan, totals, moved)
    session.set_needs(tx, totals, before)


def need(session: Session, calls: dict[str, int], *, replace: bool) -> Flow[Verdict | None]:
    """Add to the run's needs, or with ``replace`` say all that is left. Nothing is parked."""

    def plan(tx: Tx) -> None:
        session.fence(tx)
        totals = {} if replace else dict(session.plan.totals)
        # Counted from where the program is, which on a resume is behind where the run has been.
        reached = session.plan.spent if session.shared else session.plan.passed
        for name, number in calls.items():
            totals[name] = max(totals.get(name, 0), reached[name]) + number
        if replace:
            session.plan.unreserve(tx)
        _plan(tx, session, totals, session.plan.totals)
        session.stop.changes += 1

    def judge(tx: Tx) -> Verdict | None:
        tx.lock(session.chain)
        return None if session.state == RunState.FINISHED else _judge(tx, session, added)

    added = () if replace or len(session.plan.totals) <= FEW else calls
    yield from transact(session.access.store, Mode.WRITE, plan)
    yield from due_probes.for_needs(session, added)
    return (yield from transact(session.access.store, Mode.WRITE, judge))


def need_or_park(session: Session, calls: dict[str, int], *, replace: bool) -> Flow[None]:
    verdict = yield from need(session, calls, replace=replace)
    if verdict is None or _lenient(session):
        return
    if not verdict.stops:
        session.stop.clear()
    elif not (yield from transact(session.access.store, Mode.READ, runs.open_groups, session.id)):
        session.stop.verdict = verdict
        raise (yield from handoffs.park(session, verdict))


def need_on_path(session: Session, calls: dict[str, int], *, replace: bool) -> Flow[None]:
    """`need_or_park` for a program, which may catch the refusal and turn to other work."""
    asked = sha256(repr((sorted(calls.items()), replace)).encode()).hexdigest()[:16]
    session.path.needs[asked] += 1
    key = f"need/{asked}/{session.path.needs[asked]}"
    if kept := session.path.ahead.pop(key, None):
        yield from need(session, calls, replace=replace)
        (yield from paths.replay(session, kept[0])).unwrap()
    try:
        yield from need_or_park(session, calls, replace=replace)
    except Parked as parked:
        paths.note(session, key, asked, parked, ErrorKind.REFUSAL)
        raise


def check(session: Session, group: Group | None = None, *, probe: bool = True) -> Flow[Verdict]:
    """The verdict on all that is left. Nothing is recorded."""

    def ask(tx: Tx) -> Verdict:
        now, portion = session.access.clock.now(), Portion()
        if group:
            leased = group_leases.covering(session, group.id, now)
            portion = Portion(
                extra=group.left(), admitted=group.admitted, leased=leased, grouped=True
            )
        portion.handed_off = session.state == RunState.PARKED
        return session.plan.ask(session.plan.gate(tx, now), portion)[0]

    if session.access.unstored_limits:
        yield from session.access.store_limits()
    if probe:
        yield from due_probes.for_needs(session)
    return (yield from transact(session.access.store, Mode.READ, ask))


def save(session: Session, name: str, value: Any, depends_on: str | None) -> Flow[None]:
    def write(tx: Tx) -> None:
        session.fence(tx)
        runs.save(tx, session.id, name, depends_on, body)

    checks.name(name, "the name of saved state")
    if depends_on is not None:
        checks.name(depends_on, "depends_on")
    try:
        body = results.write(value, session.active.secrets, name)
    except codec.Unstorable as why:
        raise TypeError(f"{name!r} cannot be saved: {why}.") from None
    yield from transact(session.access.store, Mode.WRITE, write)
    session.saved[name] = body
    session.stop.changes += 1
