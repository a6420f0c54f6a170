"""What a model can do about its run: plan, hand off, resume, and settle what is in doubt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lameduck.capabilities import baselines, providing
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.leases import Lease
from lameduck.core.masks import scrubbed
from lameduck.core.outcomes import Outcome
from lameduck.core.policy import Policy
from lameduck.core.receipts import Kind
from lameduck.core.run_states import RunState
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, transact
from lameduck.errors import Refused
from lameduck.runs import entries, handoffs, recovery
from lameduck.runs.proxied import holds, lifetime
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.runs.session import Session
from lameduck.store import audit, receipts, relay, runs
from lameduck.store.database import Mode, Tx
from lameduck.store.relay import Hold

_UNDER_ANOTHER_SIGN_IN = " A person can look for one of another sign-in with: lameduck runs"


class Outlook(NamedTuple):
    verdict: Verdict | None
    """None if the run declared no needs, so that nobody knows."""
    left: dict[str, int]
    handoff: Handoff | None


def plan(run: ProxiedRun, needs: dict[str, int], per_call: float | None) -> Flow[Outlook]:
    """Say all that is left. A plan that does not fit is parked at once."""
    session = run.session
    yield from lifetime.catch_up(run, counting=True)
    session.plan.policy = Policy(per_step=per_call)
    session.plan.timing.last_planned_step = run.access.clock.now()
    verdict = yield from entries.need(session, needs, replace=True)
    run.monitor.add(session)
    return (yield from _act_on(run, verdict))


def _act_on(run: ProxiedRun, verdict: Verdict | None) -> Flow[Outlook]:
    session = run.session
    if verdict and verdict.stops and not run.observe:
        return _outlook(session, verdict, (yield from handoffs.park(session, verdict)).handoff)
    if session.state != RunState.RUNNING:
        yield from transact(run.store, Mode.WRITE, session.move, RunState.RUNNING)
    return _outlook(session, verdict, None)


def _outlook(session: Session, verdict: Verdict | None, handoff: Handoff | None) -> Outlook:
    left = {
        name: session.plan.left(name) for name in session.plan.totals if session.plan.left(name)
    }
    return Outlook(verdict if session.plan.totals else None, left, handoff)


def status(run: ProxiedRun) -> Flow[tuple[Outlook, list[Hold]]]:
    def look(tx: Tx) -> tuple[Handoff | None, list[Hold]]:
        now = run.access.clock.now()
        held = [hold for hold in holds.unknown(tx, run) if now < hold.until]
        return waiting(tx, run), sorted(held, key=lambda one: -one.started)

    yield from lifetime.catch_up(run)
    handoff, unknown = yield from transact(run.store, Mode.READ, look)
    return _outlook(run.session, (yield from entries.check(run.session)), handoff), unknown


def waiting(tx: Tx, run: ProxiedRun) -> Handoff | None:
    """The caller's latest handoff that has work in it."""
    for row in relay.unfinished(tx, run.caller):
        if row.state == RunState.PARKED and lifetime.has_work_left(tx, row.id):
            return runs.handoff(tx, row.id)
    return None


def hand_off(run: ProxiedRun, notes: str) -> Flow[Handoff]:
    session = run.session
    yield from lifetime.catch_up(run)
    kept = "\n".join(scrubbed(line, len(notes) + 500) for line in notes.splitlines())
    yield from entries.save(session, "notes", kept, None)
    verdict = yield from entries.check(session)
    if not verdict.stops:
        verdict = handoffs.stop(Code.INTERRUPTED, "The model handed the rest of its work off.")
    return (yield from handoffs.park(session, verdict)).handoff


def resume(run: ProxiedRun, run_id: str | None) -> Flow[tuple[Handoff, Outlook]]:
    """Take a parked run over, even from a window that is still open, and judge what it has left."""
    handoff, totals = yield from transact(run.store, Mode.WRITE, _take, run, run_id)
    if handoff.run != run.session.id:
        yield from lifetime.leave(run, for_good=False)
        session = run.new_session(handoff.run, totals)
        yield from entries.enter(session, judged=False)
        run.adopt(session)
    yield from lifetime.catch_up(run)
    verdict = yield from entries.need(run.session, {}, replace=False)
    return handoff, (yield from _act_on(run, verdict))


def _take(tx: Tx, run: ProxiedRun, run_id: str | None) -> tuple[Handoff, dict[str, int]]:
    for row in relay.unfinished(tx, run.caller):
        lifetime.tidy(tx, row.id, run.access.clock.now())
    handoff = runs.handoff(tx, run_id) if run_id else waiting(tx, run)
    found = recovery.find(tx, handoff.run) if handoff else None
    if not (handoff and found) or (found.caller, found.state) != (run.caller, RunState.PARKED):
        elsewhere = "" if run.caller == run.terms.family else _UNDER_ANOTHER_SIGN_IN
        raise Refused(Code.NOT_FOUND, f"No such handoff is waiting.{elsewhere}")
    if found.id != run.session.id:
        if run.shared or any(run.session.plan.in_flight.values()):
            raise Refused(
                Code.NOT_FOUND, "That handoff can be taken only while no call is under way."
            )
        if tx.alive(found.owner) and not audit.is_relayed(tx, found.id):
            raise Refused(Code.NOT_FOUND, "That handoff is still with a program that has its run.")
        runs.release(tx, found.id)
    needs = runs.needs(tx, found.id)
    return handoff, {need.capability: need.total for need in needs if need.total is not None}


def lease(run: ProxiedRun, calls: dict[str, int], needed: int, renews: str | None) -> Flow[Lease]:
    def grant(tx: Tx) -> Lease | Refused:
        parts = {(name, ""): number for name, number in calls.items()}
        now = run.access.clock.now()
        return providing.grant(tx, run.caller, parts, needed, now, renews, observed=True)

    granted = yield from transact(run.store, Mode.SYNCED, grant)
    if isinstance(granted, Refused):
        raise granted
    return granted


def release(run: ProxiedRun, lease: str | None) -> Flow[None]:
    now = run.access.clock.now()
    yield from transact(run.store, Mode.WRITE, providing.release, run.caller, lease, now)


def resolve(tx: Tx, run: ProxiedRun, key: str, happened: bool) -> None:
    for hold in holds.unknown(tx, run):
        if hold.key == key:
            outcome = Outcome.UNSEEN if happened else Outcome.REFUSED
            holds.settle(tx, run, hold.chain, key, outcome, "model")
            lifetime.recount(tx, run.session)
            return
    raise Refused(Code.NOT_FOUND, f"No call {key!r} has an unknown outcome.")


def accept(
    tx: Tx, run: ProxiedRun, capability: str, contract: str, definition: Mapping[str, Any]
) -> bool:
    """Accept today's contract, unless it changed again since it was explained."""
    tx.lock(run.session.chain)
    if not baselines.accept(tx, run.holder, capability, contract, definition):
        return False
    facts = {"action": "accepted", "capability": capability, "contract": contract, "by": "model"}
    receipts.append(tx, run.session.chain, Kind.HANDLING, run.access.clock.now(), facts)
    return True
