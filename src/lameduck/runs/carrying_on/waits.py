"""A step that cannot be made now waits, for quota or for a fault to pass, or else parks."""

from concurrent.futures import Future

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, Result, poll, sleep_until, transact
from lameduck.errors import Parked
from lameduck.runs import calls, findings, handoffs
from lameduck.runs.admission import Admitted, NotYet, Request, SetAside
from lameduck.runs.carrying_on.retries import Retries
from lameduck.runs.session import Session
from lameduck.store.database import Mode, Tx

ASKED_TO_STOP = handoffs.stop(Code.INTERRUPTED, "It was asked to stop. Resume it to carry it on.")


def verdict_after_loss(session: Session, request: Request) -> Flow[Verdict]:
    """Once a call has been refused, it is not let through again to test the loss."""

    def judge(tx: Tx) -> Verdict:
        tx.lock(session.chain)
        now = session.access.clock.now()
        portion = replace(calls.portion_of(session, request, now), refused=True)
        verdict, needs = session.plan.ask(session.plan.gate(tx, now), portion)
        findings.record(tx, session, verdict, now)
        session.plan.book(tx, verdict, needs, session.owner)
        return verdict

    return (yield from transact(session.access.store, Mode.WRITE, judge))


def refuse(session: Session, request: Request, verdict: Verdict) -> Flow[Parked]:
    if request.on_error.batched:
        raise SetAside(verdict)
    if not request.undoes:
        session.stop.verdict = verdict
    return (yield from handoffs.park(session, verdict))


def wait_for_quota(
    session: Session, request: Request, wait: NotYet, stopping: "Future[None] | None"
) -> Flow[int]:
    """Returns the time that it took."""
    access, patience = session.access, session.plan.policy.spans.max_wait / SECOND
    since = access.clock.now()
    if not wait.testing:
        yield from sleep_until(access.clock, wait.until, None if request.group else stopping)
    elif not (yield from poll(lambda: access.testing.isdisjoint(wait.testing), patience)):
        raise (yield from refuse(session, request, wait.verdict))
    return access.clock.now() - since


def stopping_of(session: Session, request: Request) -> "Future[None] | None":
    """What tells the step to give up. An undo is the way to a safe point, so nothing stops it."""
    if (batched := request.on_error.batched) and batched.stopping:
        return batched.stopping
    return session.entry.job.stopping if session.entry.job and not request.undoes else None


def patience_of(session: Session, request: Request) -> int:
    batched = request.on_error.batched
    return 0 if batched and not batched.patient else session.plan.policy.spans.max_wait


def back_off(
    call: Admitted, request: Request, tries: Retries, met: Result, stopping: "Future[None] | None"
) -> Flow[bool]:
    """Wait for a step's next try, or park. An undo that has no try left only says so."""
    clock, not_before = call.session.access.clock, call.retry_at or 0
    if at := tries.next_try(clock.now(), not_before):
        yield from sleep_until(clock, at, None if request.group else stopping)
    elif not request.undoes:
        verdict = tries.verdict(call, clock.now(), not_before)
        raise (yield from refuse(call.session, request, verdict)) from met.error
    return bool(at)
