"""The interface for adapters: `begin` a call, make it, and `finish` it.

Neither sleeps nor parks. An adapter says how the call ended; the table of outcomes does the rest.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lameduck import journal, telemetry
from lameduck.capabilities import learning, providing
from lameduck.capabilities.gate import Gate
from lameduck.core.codes import Code
from lameduck.core.outcomes import Outcome, state_after
from lameduck.core.run_states import RunState
from lameduck.core.steps import DONE, STARTED, UNSETTLED, Next, State, Step, next_for
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Need, Verdict
from lameduck.effects.flow import Flow, count, transact
from lameduck.errors import StoreError
from lameduck.runs import due_probes, findings, group_leases, joining
from lameduck.runs.admission import Admitted, NotYet, Objected, Request, Stopped, Used
from lameduck.runs.failures import detours, interrupts, unstored
from lameduck.runs.plan import Portion
from lameduck.runs.session import Ownership, Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.leases import Promise
from lameduck.store.transactions.batches import Job

Begun = Admitted | NotYet | Stopped | Used | Objected[Any]
After = Callable[[Tx], object]

_SOON = SECOND // 50
_SMALL = 64 * 1024
"""Bytes that an event loop stores sooner than it could hand them to a thread."""
_ticks = itertools.count()


class _Passed(Struct):
    gate: Gate
    verdict: Verdict
    needs: list[Need]
    left: int
    """The calls that are left to its capability, with this one."""
    promise: Promise | None
    resumes: bool


class _Again(Enum):
    WRITABLE = auto()
    PROBED = auto()


def begin(session: Session, request: Request) -> Flow[Begun]:
    """Ask whether the work still fits, and commit a write's intent if it does."""
    access, mode, slow_commits, seek_lease = session.access, Mode.INTENT, 0, True
    if request.effect == "read":  # One that counts against a quota has that to write.
        mode = Mode.WRITE if access.last_view.of(request.capability).changing else Mode.READ
    if access.unstored_limits:
        yield from access.store_limits()
    while True:
        if access.probes.watches and (due := due_probes.before_call(session, request)):
            yield from due_probes.look(session, due)
        args = (session, request, slow_commits < 2, seek_lease)
        answer: Begun | group_leases.Wanted | _Again
        job = Job(access.store, mode, _admit, args, brief=_is_small(request.arguments))
        try:
            answer = yield job
        except BaseException as error:
            if isinstance(job.result, Admitted):
                step = _ended(job.result, Outcome.REFUSED)
                yield from interrupts.record(session, step, error)
            raise
        if isinstance(answer, Admitted):
            answer.span = telemetry.admitted(session.id, answer.step)
            return answer
        if answer is _Again.WRITABLE:
            mode = Mode.WRITE
        elif answer is _Again.PROBED:
            slow_commits += 1
        elif isinstance(answer, group_leases.Wanted):
            seek_lease = False
            if refusal := (yield from group_leases.acquire(answer)):
                return Stopped(refusal)
        else:
            begun: Begun = answer
            return begun


def _is_small(payload: bytes | None) -> bool:
    return payload is None or len(payload) <= _SMALL


def _worth_waiting(session: Session, verdict: Verdict) -> NotYet | None:
    if verdict.action is Action.WAIT and verdict.retry_at:
        return NotYet(micros(verdict.retry_at), verdict)
    if testing := session.access.testing.intersection(one.capability for one in verdict.reasons):
        return NotYet(session.access.clock.now() + _SOON, verdict, frozenset(testing))
    return None


def portion_of(session: Session, request: Request, now: int) -> Portion:
    """The work that has to fit before a call."""
    group, partial = request.group, session.plan.policy.partial
    portion = Portion(request.capability, request.effect != "read", extra=request.also)
    portion.handed_off = session.state == RunState.PARKED and not request.unplanned
    if request.undoes:
        portion.writes = portion.admitted = portion.undoing = True
        portion.whole = False
        portion.leased = group_leases.covering(session, request.undoes.group, now)
    elif group is None:
        portion.unplanned = request.unplanned
        portion.whole = not (partial or request.unplanned)
        portion.leased = [request.capability] if request.leased_upstream else ()
    else:
        portion.extra = {**request.also, **group.left()}
        portion.leased = group_leases.covering(session, group.id, now)
        # Once it has started, the quickest way to a safe point is to finish, so only that must fit.
        portion.admitted = group.admitted
        portion.whole = group.needs is None or not (partial or group.admitted)
        if not group.admitted:
            portion.writes, portion.undo, portion.grouped = True, group.undo, True
    return portion


def _admit(
    tx: Tx, session: Session, request: Request, insist_on_probes: bool, seek_lease: bool
) -> Begun | group_leases.Wanted | _Again:
    name, plan, writes = request.capability, session.plan, request.effect != "read"
    tx.lock(session.chain)
    exclusive = session.ownership is Ownership.EXCLUSIVE
    owner, revision, used = steps.position(tx, session.id, session.chain, request.key, exclusive)
    if owner is None or owner != session.owner:
        session.check_owner(owner)
    old = steps.get(tx, session.chain, request.key) if used else None
    if old:
        request.recognise(old)
    if old and (then := next_for(old, name, request.tool, request.digest)) is not Next.CALL:
        old.result = steps.payload(tx, old, "result") if then is Next.REPLAY else None
        return Used(then, old)
    if old and old.state == DONE and old.seq < session.path.last_write:  # Only a read comes here.
        if tx.mode is Mode.READ:
            return _Again.WRITABLE
        detours.before_reading_again(tx, session, old)
    gate = plan.gate(tx, session.access.clock.now(), revision)
    gate.only_reads = not writes
    passed = _judge(gate, session, request, writes and insist_on_probes, seek_lease)
    if not isinstance(passed, _Passed):
        return passed
    if request.check and (objection := request.check(tx)):
        return Objected(objection)

    step = _step(session, request, old, gate.now)
    call = Admitted(session, step, lead=_lead(session, request, gate.now))
    call.repeated = old is not None and old.state in UNSETTLED
    _count(tx, session, request, old)
    _book(passed, request, call)
    if writes:
        if step.group and (request.undoes or not joining.tried_before(tx, step.group, old)):
            runs.open_group(tx, session.id, step.group)
        verdicts = (passed.verdict.deprecation[name], passed.verdict.downgrade[name])
        journal.intend(tx, step, used=used, left=passed.left, verdicts=verdicts)
    return call


def _judge(
    gate: Gate, session: Session, request: Request, insist_on_probes: bool, seek_lease: bool
) -> _Passed | NotYet | Stopped | group_leases.Wanted | _Again:
    tx, access, plan, now = gate.tx, session.access, session.plan, gate.now
    readonly = tx.mode is Mode.READ
    if readonly and request.lease:
        return _Again.WRITABLE
    portion, promise = portion_of(session, request, now), None
    if request.lease:
        promise = providing.promise(tx, request.lease, access.caller, request.capability, now)
        portion.promised = promise is not None
    verdict, needs = plan.ask(gate, portion)
    insists = insist_on_probes and access.probes.watches
    if insists and due_probes.aged(access, request.capability, now):
        return _Again.PROBED
    proceeds = verdict.action is Action.PROCEED
    stops = not proceeds and verdict.stops
    seeks = seek_lease and access.lessors and not stops
    if request.group and seeks and (wanted := group_leases.wanted(tx, request.group, portion, now)):
        return wanted

    stays_parked = request.undoes and session.state == RunState.PARKED
    resumes = session.state != RunState.RUNNING and not (stays_parked or request.unplanned)
    news = verdict.findings and findings.unrecorded(session, verdict)
    if readonly and (resumes or news or stops or plan.is_new(needs)):
        return _Again.WRITABLE
    if news:
        findings.record(tx, session, verdict, now)
    if proceeds or session.observe:
        left = plan.left_of(portion, request.capability)
        return _Passed(gate, verdict, needs, left, promise, resumes)
    plan.book(tx, verdict, needs, _reserver(session, request), _owed(request))
    # Asked here, since a call that tests the loss may have lifted it by the time this commits.
    return _worth_waiting(session, verdict) or Stopped(verdict)


def _book(passed: _Passed, request: Request, call: Admitted) -> None:
    """Store what an admitted call uses up."""
    gate, session, name, group = passed.gate, call.session, request.capability, call.step.group
    tx, reserver, owed = gate.tx, _reserver(session, request), _owed(request)
    if passed.resumes:
        session.move(tx, RunState.RUNNING)
    session.plan.book(tx, passed.verdict, passed.needs, reserver, owed, observe=session.observe)
    for need in passed.needs:
        if need.capability == name:
            call.tested = gate.charge(need, passed.promise)
    if group and (lease := group_leases.covering(session, group, gate.now).get(name)):
        call.lease = lease
        group_leases.use(tx, session, group, lease, name)
    if call.tested and any(one.standing.lost != Code.RATE_LIMITED for one in call.tested):
        session.access.testing.add(name)
        tx.on_rollback.append(lambda: session.access.testing.discard(name))


def _reserver(session: Session, request: Request) -> str | None:
    return None if request.unplanned else session.owner


def _owed(request: Request) -> Mapping[str, int]:
    group = request.group
    if group is None:
        return {}
    left = group.left() if group.session.plan.policy.partial else {}
    return {name: group.undo.get(name, 0) + left.get(name, 0) for name in {*group.undo, *left}}


def _step(session: Session, request: Request, old: Step | None, now: int) -> Step:
    attempt = 1 if old is None else old.attempt + (old.state in (State.UNDONE, State.DONE))
    group = request.group.id if request.group else None
    if request.undoes:
        attempt, group = request.undoes.attempt, request.undoes.group
    return Step(
        chain=session.chain,
        key=request.key,
        seq=0,
        attempt=attempt,
        state=STARTED,
        capability=request.capability,
        tool=request.tool,
        effect=request.effect,
        digest=request.digest,
        group=group,
        owner=session.owner or "",
        started=now,
        arguments=request.arguments,
    )


def _lead(session: Session, request: Request, now: int) -> int:
    """Steps outside the plan count as time between the planned ones. Time parked does not count."""
    plan = session.plan
    planned = request.capability in plan.totals and not request.unplanned
    since = plan.timing.last_planned_step if planned else plan.timing.last_step
    return 0 if session.stop.verdict else max(now - since, 0)


def _count(tx: Tx, session: Session, request: Request, old: Step | None) -> None:
    name, plan = request.capability, session.plan
    count(tx, plan.in_flight, name, 1)
    if request.undoes:
        return
    if old and (old.state in (*UNSETTLED, State.DONE) or request.key in plan.skipped):
        count(tx, plan.spent, old.capability, -1)
    count(tx, plan.spent, name, 1)
    if request.group:
        count(tx, request.group.passed, name, 1)


def finish(call: Admitted, outcome: Outcome, after: After | None = None) -> Flow[None]:
    """Commit a call's outcome, with the result or error in its step and what its answers said.

    It is not synced: a power cut can only turn it into "unknown". ``after`` joins the transaction.
    """
    step, store = _ended(call, outcome), call.session.access.store
    whole: Step | None = None
    try:
        # A lock may pass. After that the result goes, in case it is what the store has no room for.
        for failures in range(3):
            job = Job(store, Mode.WRITE, _conclude, (call, after), brief=_is_small(step.result))
            try:
                yield job
                break
            except StoreError as error:
                if job.cancelled_at:  # Its caller cannot wait for the store to come back.
                    store.eventually(_conclude, call, after)
                    raise
                if (failures or not step.result) and step.effect != "read":
                    whole = whole or replace(step)
                if not step.result:
                    raise
                if failures:
                    step.result, step.error = None, str(error)
    except BaseException as error:
        call.span.end(failed=True)
        yield from interrupts.record(call.session, step, error, after)
        raise
    finally:
        if whole:
            store.eventually(unstored.catch_up, call.session, whole, after)
        if call.tested:
            call.session.access.testing.discard(step.capability)
        call.session.stop.changes += 1
    _time(call)


def tally(call: Admitted, request: Request, *, stopped: bool) -> None:
    """A call that was stopped is still left to do. The program may go on from any other."""
    name, key, group = request.capability, request.key, request.group
    plan, state = call.session.plan, call.step.state
    plan.skipped.discard(key)
    if stopped:
        plan.spent[name] -= state == State.NOT_DONE
    else:
        plan.passed[name] += 1
        if state != DONE and state in (State.NOT_DONE, State.FAILED):
            plan.skipped.add(key)
    if group:
        group.passed[name] -= stopped
        group.unknown.discard(key)
        if state in UNSETTLED and not stopped:
            group.unknown.add(key)


def finish_reads(reads: Sequence[Admitted], after: After) -> Flow[None]:
    """`finish` several reads that worked and tested no loss, in one commit."""

    def conclude_all(tx: Tx) -> None:
        for call in reads:
            _conclude(tx, call, after if call is reads[-1] else None)

    for call in reads:
        _ended(call, Outcome.WORKED)
    yield from transact(reads[0].session.access.store, Mode.WRITE, conclude_all)
    for call in reads:
        call.session.stop.changes += 1
        _time(call)


def _ended(call: Admitted, outcome: Outcome) -> Step:
    step = call.step
    step.state = str(state_after(outcome, step.effect, call.model_reads, call.repeated))
    step.ended = call.session.access.clock.now()
    return step


def _conclude(tx: Tx, call: Admitted, after: After | None) -> None:
    session, step, access = call.session, call.step, call.session.access
    now, owner, shared = step.ended or 0, session.owner, session.ownership is Ownership.SHARED
    if step.effect == "read":
        tx.lock(session.chain)
        exclusive = session.ownership is Ownership.EXCLUSIVE
        owner, _, used = steps.position(tx, session.id, session.chain, step.key, exclusive)
        if owner == step.owner or shared:
            journal.conclude_read(tx, step, now, used=used)
    elif journal.conclude(tx, step, now) != step.seq + 1:  # Whoever takes a run adds to its chain.
        owner = runs.owner(tx, session.id, None if shared else owner)
    if session.owner is None or not journal.still_open(owner, step, shared):
        receipts.seal(tx, session.chain)
    else:
        tx.if_lost(journal.conclude_again, step, shared, after)
    count(tx, session.plan.in_flight, step.capability, -1)
    if call.tested and step.state == DONE:
        learning.overturn(tx, call.tested, now)
    for capability, standing in call.reports:
        answered = access.history(tx, capability).answered
        learning.record(tx, access.caller, capability, standing, now, answered)
    if after:
        after(tx)


def _time(call: Admitted) -> None:
    """Learn from a finished call how long steps take."""
    step, access, plan = call.step, call.session.access, call.session.plan
    name, now = step.capability, step.ended or 0
    if call.span is not telemetry.NO_SPAN:
        telemetry.concluded(call.span, step)
    if step.state == DONE:
        history = access.histories[name]
        if not access.clock.jumped_since(step.started - call.lead):
            history.add(call.lead + max(now - step.started, 1))
            access.timed[name] = next(_ticks)
        history.answered = now
    plan.timing.last_step = now
    if name in plan.totals:
        plan.timing.last_planned_step = now
