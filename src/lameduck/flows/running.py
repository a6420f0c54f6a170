"""Entering a run, planning in it, and leaving it."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.evidence import gist
from lameduck.core.receipts import START, Kind
from lameduck.core.steps import CLOSED, RunState, State
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused
from lameduck.flows import (
    asking,
    journal,
    learning,
    leasing,
    narrating,
    operating,
    parking,
    probing,
)
from lameduck.flows.asking import Scope
from lameduck.flows.effects import Flow, poll, transact
from lameduck.flows.session import Group, Session
from lameduck.flows.shortlist import FEW
from lameduck.store import codec, demand, leases, receipts, runs, standings, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.keys import signer
from lameduck.store.runs import NeedRow, RunRow

_GLANCE = 0.2
"""Seconds that entering a run waits for the probes of what it does not need."""


def enter(session: Session, *, judged: bool = True) -> Flow[None]:
    """Become the run's owner, and park at once if its needs do not fit. `leave` must follow."""
    signer()  # A key that cannot be made has to show before the first effect.
    if session.access.unstored_limits:
        yield from learning.store_limits(session.access)
    owner = session.store.new_owner()
    judge_now = judged and not session.access.watches
    try:
        verdict = yield from transact(session.store, Mode.WRITE, _claim, session, owner, judge_now)
    finally:
        if session.owner != owner:
            session.store.drop_owner(owner)
    if judged and not judge_now:
        yield from _look(session, everything=True)
        verdict = yield from transact(session.store, Mode.WRITE, _start, session)
    if verdict and verdict.stops:
        session.refusal = verdict
        raise (yield from parking.park(session, verdict))


def _claim(tx: Tx, session: Session, owner: str, judge_now: bool) -> Verdict | None:
    tx.lock(session.chain)
    run, caller, now = session.id, session.access.caller, session.clock.now()
    row = runs.get(tx, run)
    needs: list[NeedRow] = []
    spent: Counter[str] = Counter()
    saved: dict[str, bytes] = {}
    session.assign(tx, new=row is None)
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
        session.assign(tx, leases=leases.held(tx, run))
        saved = {name: value for name, _, value in runs.saved(tx, run)}
    row.owner, row.caller = owner, caller
    runs.put(tx, row)
    declared = session.declared
    if declared is None:
        declared = {need.capability: need.declared for need in needs if need.declared is not None}
    session.assign(
        tx,
        owner=owner,
        nonce=row.nonce,
        state=row.state,
        spent=spent,
        saved=saved,
        declared=declared,
        depends={need.capability for need in needs if need.depends},
        entered=now,
        last_step=now,
        last_planned_step=now,
    )
    if session.shared or row.state == RunState.FINISHED:
        totals = {need.capability: need.total for need in needs if need.total is not None}
        session.assign(tx, totals=totals if session.shared else declared)
    else:
        _plan(tx, session, declared, {need.capability: need.total for need in needs})
    verdict = _start(tx, session) if judge_now else None
    if session.new:
        runs.expect(tx, run, owner, session.firm)
    return verdict


def _start(tx: Tx, session: Session) -> Verdict | None:
    """The verdict before a run starts. None where it only has to be given before a new step."""
    if session.state == RunState.FINISHED:
        return None
    tx.lock(session.chain)
    now = session.clock.now()
    if seen := {n: gist(w.saw) for n, w in session.access.watches.items() if n in session.probed}:
        receipts.append(tx, session.chain, Kind.MONITORING, now, {"saw": seen})
    verdict = _judge(tx, session)
    # A half-done group has to be reached, to be finished or undone.
    if verdict.stops and (_lenient(session) or runs.open_groups(tx, session.id)):
        return None
    if not verdict.stops and session.state != RunState.RUNNING:
        facts = {"action": "resumed", "from": session.state, "saved": sorted(session.saved)}
        receipts.append(tx, session.chain, Kind.HANDLING, now, facts)
        runs.set_state(tx, session.id, RunState.RUNNING, now)
        session.assign(tx, state=RunState.RUNNING)
    return verdict


def _lenient(session: Session) -> bool:
    return session.policy.partial or session.observe


def _judge(tx: Tx, session: Session, added: Collection[str] = ()) -> Verdict:
    now, scope = session.clock.now(), Scope(writes=False, added=added)
    revision = standings.revision(tx, recent=session.new and not session.passed)
    verdict, needs = asking.ask(tx, session, revision, scope, now)
    footprint = {
        "caller": session.access.caller,
        "left": {name: session.left(name) for name in added or session.totals} or None,
        "policy": session.policy.record(),
        "action": verdict.action,
        "deprecation": verdict.deprecation,
        "downgrade": verdict.downgrade,
    }
    receipts.append(tx, session.chain, Kind.FOOTPRINT, now, footprint)
    narrating.narrate(tx, session, verdict, now)
    asking.book(tx, session, verdict, needs)
    return verdict


def _plan(
    tx: Tx, session: Session, totals: dict[str, int], before: Mapping[str, int | None]
) -> None:
    changed = dict(totals.items() ^ before.items()) if session.totals else {**before, **totals}
    for name in changed:
        declared = (session.declared or {}).get(name)
        need = NeedRow(name, declared, totals.get(name), int(name in session.depends))
        runs.put_need(tx, session.id, need)
        if name not in before:
            standings.mention(tx, name, session.access.caller)
    session.assign(tx, totals=totals)


def _look(session: Session, added: Collection[str] = (), *, everything: bool = False) -> Flow[None]:
    access, now = session.access, session.clock.now()
    needed = {watch for name in added or session.totals for watch in access.watching(name)}
    due = [w for w in needed if w.name not in session.probed or w.older_than(w.max_age, now)]
    session.probed.update(watch.name for watch in due)
    yield from probing.look(access, due, session.loop)
    if everything:
        others = [
            w for w in access.watches.values() if w not in needed and w.older_than(w.every, now)
        ]
        yield from probing.look(access, others, session.loop, _GLANCE)


def need(session: Session, calls: dict[str, int], *, replace: bool) -> Flow[Verdict | None]:
    """Add to the run's needs, or with ``replace`` say all that is left. Nothing is parked."""

    def plan(tx: Tx) -> None:
        parking.fence(tx, session)
        totals = {} if replace else dict(session.totals)
        # Counted from where the program is, which on a resume is behind where the run has been.
        reached = session.spent if session.shared else session.passed
        for name, number in calls.items():
            totals[name] = max(totals.get(name, 0), reached[name]) + number
        if replace:
            demand.unreserve(tx, session.id)
            session.assign(tx, reserved={})
        _plan(tx, session, totals, session.totals)
        session.changes += 1

    def judge(tx: Tx) -> Verdict | None:
        tx.lock(session.chain)
        return None if session.state == RunState.FINISHED else _judge(tx, session, added)

    added = () if replace or len(session.totals) <= FEW else calls
    yield from transact(session.store, Mode.WRITE, plan)
    yield from _look(session, added)
    return (yield from transact(session.store, Mode.WRITE, judge))


def need_or_park(session: Session, calls: dict[str, int], *, replace: bool) -> Flow[None]:
    verdict = yield from need(session, calls, replace=replace)
    if verdict is None or _lenient(session):
        return
    if not verdict.stops:
        session.refusal = None
    elif not (yield from transact(session.store, Mode.READ, runs.open_groups, session.id)):
        session.refusal = verdict
        raise (yield from parking.park(session, verdict))


def check(session: Session, group: Group | None = None, *, probe: bool = True) -> Flow[Verdict]:
    """The verdict on all that is left. Nothing is recorded."""

    def ask(tx: Tx) -> Verdict:
        now, scope = session.clock.now(), Scope()
        if group:
            leased = leasing.covering(session, group.id, now)
            scope = Scope(extra=group.left(), admitted=group.admitted, leased=leased, grouped=True)
        return asking.ask(tx, session, standings.revision(tx), scope, now)[0]

    if session.access.unstored_limits:
        yield from learning.store_limits(session.access)
    if probe:
        yield from _look(session)
    return (yield from transact(session.store, Mode.READ, ask))


def save(session: Session, name: str, value: Any, depends_on: str | None) -> Flow[None]:
    def write(tx: Tx) -> None:
        parking.fence(tx, session)
        runs.save(tx, session.id, name, depends_on, body)

    checks.name(name, "the name of saved state")
    if depends_on is not None:
        checks.name(depends_on, "depends_on")
    try:
        body = codec.dump(value)
    except codec.Unstorable as why:
        raise TypeError(f"{name!r} cannot be saved: {why}.") from None
    yield from transact(session.store, Mode.WRITE, write)
    session.saved[name] = body
    session.changes += 1


def leave(session: Session, error: BaseException | None) -> Flow[None]:
    """Record how the run ended, and give it up. Does nothing if it was never entered."""
    owner = session.owner
    if owner is None:
        return
    session.closing, left = True, False
    parks = [one for one in parking.errors_in(error) if parking.is_own(one, session)]
    try:
        if error is None or isinstance(error, Exception):
            # Siblings of the task that failed get to finish their steps and groups.
            def quiet() -> bool:
                return not session.busy and not any(g.admitted for g in list(session.groups))

            yield from poll(quiet, session.policy.spans.max_wait / SECOND)
    finally:
        if parks and session.refusal is None:  # A sibling, or tidying up, has made a step since.
            session.refusal = Verdict.of(list(parks[0].handoff.findings))
        try:
            yield from transact(session.store, Mode.SYNCED, _leave, session, error is not None)
            left = True
        finally:
            session.owner = None
            session.store.drop_owner(owner)
            if not left:
                session.store.eventually(_give_up, session)
    for parked in parks:
        parked.revise(session.handoff or parked.handoff)


def _give_up(tx: Tx, session: Session) -> None:
    """Other processes take the run for owned while this one lives, until the store says not."""
    operating.recover(tx, operating.find(tx, session.id), session.clock.now())


def _leave(tx: Tx, session: Session, failed: bool) -> None:
    tx.lock(session.chain)
    now, flying = session.clock.now(), any(session.flying.values())
    smooth = session.new and not (failed or flying or session.handoff or session.shared)
    owner, loose_ends = runs.loose_ends(tx, session.id, session.owner if smooth else None)
    if owner != session.owner and not (session.shared and runs.get(tx, session.id)):
        return
    if flying and not session.shared:
        session.changes += len(journal.abandon(tx, session.chain, now))
    if (loose_ends or flying or session.refusal) and (verdict := _unfinished(tx, session)):
        parking.park_in(tx, session, verdict)
    elif session.state not in (RunState.FINISHED, RunState.ROLLED_BACK):
        state = RunState.FAILED if failed else RunState.FINISHED
        receipts.append(tx, session.chain, Kind.COMPLETION, now, {"outcome": state})
        runs.set_state(tx, session.id, state, now)
        session.assign(tx, state=state)
    receipts.seal(tx, session.chain, likely_new=smooth and not loose_ends)
    runs.release(tx, session.id)
    if session.reserved:
        demand.unreserve(tx, session.id)
    for name in sorted(session.depends.intersection(session.access.histories)):
        session.access.histories[name].store(tx, name, session.access.caller)


def _unfinished(tx: Tx, session: Session) -> Verdict | None:
    refusal = session.refusal
    if refusal and refusal.code not in (Code.OUTCOME_UNKNOWN, Code.GROUP_INCOMPLETE):
        return refusal
    if steps.any_unknown(tx, session.chain):
        if refusal is None and session.handoff and session.changes == session.changes_handed_off:
            refusal = Verdict.of(list(session.handoff.findings))
        first = steps.in_state(tx, session.chain, State.UNKNOWN, 1)[0]
        return refusal or parking.unknown_outcome(first.key)
    if groups := runs.open_groups(tx, session.id):
        message = f"The group that starts at step {groups[0]!r} is half done."
        advice = "Resume the run to finish it, or call rollback() to undo it."
        return refusal or parking.stop(Code.GROUP_INCOMPLETE, f"{message} {advice}")
    return refusal if refusal and refusal.code == Code.GROUP_INCOMPLETE else None
