"""The first half of a step: the verdict, and a write's intent."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct, field

from lameduck import telemetry
from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF, Evidence
from lameduck.core.leases import Held
from lameduck.core.receipts import Kind
from lameduck.core.steps import STARTED, UNSETTLED, Next, RunState, State, Step, next_for
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Need, Verdict
from lameduck.errors import Refused
from lameduck.flows import (
    asking,
    clearance,
    journal,
    learning,
    leasing,
    narrating,
    parking,
    probing,
    providing,
)
from lameduck.flows.asking import Scope
from lameduck.flows.effects import Flow, poll, sleep_until
from lameduck.flows.leasing import Wanted
from lameduck.flows.probing import Watch
from lameduck.flows.session import Group, Session, count
from lameduck.store import receipts, runs, steps
from lameduck.store.batches import Job
from lameduck.store.database import Mode, Tx
from lameduck.store.leases import Promise


class Request(Struct):
    """A call that wants to be made."""

    key: str
    capability: str
    tool: str
    effect: str
    digest: str
    arguments: bytes | None
    group: Group | None = None
    undoes: Step | None = None
    also: Mapping[str, int] = field(default_factory=dict)
    """Calls to other capabilities that have to fit too."""
    before: Callable[[Tx], Refused | None] | None = None
    """Runs in the intent's transaction once the verdict has passed, and may still refuse."""
    lease: object = None
    """In a proxy, the lease that the call claims to have from this store."""
    leased_upstream: bool = False
    """In a proxy, the call has a lease from the server, which will judge it."""
    lease_sought: bool = False


class Ticket(Struct):
    """A call that was admitted. Whoever holds it must `concluding.finish` it."""

    step: Step
    verdict: Verdict
    tried: Sequence[Evidence]
    """The observed losses that it was let through to test."""
    lead: int
    """The time since the step before it."""
    repeated: bool
    """An earlier try of it may have had an effect."""
    lease: Held | None = None
    waited: int = 0
    span: telemetry.Span = telemetry.NO_SPAN


class Found(Struct):
    """The key has been used, and is not simply called again."""

    next: Next
    step: Step


class _Passed(Struct):
    verdict: Verdict
    needs: list[Need]
    promise: Promise | None
    resumes: bool
    """The run was not running."""


class _Again(Enum):
    WRITABLE = auto()
    PROBED = auto()


def scope_of(session: Session, request: Request, now: int) -> Scope:
    calling, writes, group = request.capability, request.effect != "read", request.group
    if request.undoes:
        leased = leasing.covering(session, request.undoes.group, now)
        return Scope(calling, True, False, request.also, admitted=True, undoing=True, leased=leased)
    if group is None:
        scope = Scope(calling, writes, not session.policy.partial, request.also)
        scope.leased = [calling] if request.leased_upstream else ()
        return scope
    scope = Scope(calling, writes, group.needs is None, {**request.also, **group.left()})
    scope.leased = leasing.covering(session, group.id, now)
    if group.admitted:
        # From here the quickest way to a safe point is to finish, so only that has to fit.
        scope.admitted = True
    else:
        scope.writes, scope.undo, scope.grouped = True, group.undo, True
        scope.whole = scope.whole or not session.policy.partial
    return scope


def _wanted(tx: Tx, session: Session, request: Request, group: Group, now: int) -> Wanted | None:
    undo = Counter(group.undo) | group.undo_met
    scope = Scope(request.capability, True, group.needs is None, group.left(), undo)
    length = asking.duration(tx, session, scope, now).length + session.policy.spans.margin
    return leasing.wanted(session, group, asking.work(session, scope), length, now)


def begin(session: Session, request: Request) -> Flow[Ticket | Found | Verdict | Refused]:
    """Ask whether the work still fits, waiting where that helps, and commit a write's intent.

    A `Verdict` says that it does not fit. Nothing has been parked then: that is up to the caller.
    """
    access, clock, waited, slow = session.access, session.clock, 0, 0
    mode = Mode.SYNCED
    if request.effect == "read":  # One that counts against a quota has that to write.
        mode = Mode.WRITE if access.last_view.of(request.capability)[1] else Mode.READ
    if access.unstored_limits:
        yield from learning.store_limits(access)
    while True:
        if access.watches:
            yield from _probe(session, request)
        job = Job(session.store, mode, _admit, (session, request, slow < 2), brief=True)
        answer: Ticket | Found | Verdict | Refused | Wanted | _Again = yield job
        if isinstance(answer, Ticket):
            answer.waited, answer.span = waited, telemetry.admitted(session.id, answer.step)
            return answer
        if answer is _Again.WRITABLE:
            mode = Mode.WRITE
        elif answer is _Again.PROBED:
            slow += 1
        elif isinstance(answer, Wanted):
            assert request.group is not None
            request.lease_sought = True
            if refusal := (yield from leasing.acquire(session, request.group, answer)):
                return refusal
        elif isinstance(answer, Found | Refused):
            return answer
        elif answer.action is Action.WAIT and answer.retry_at:
            since = clock.now()
            yield from sleep_until(clock, micros(answer.retry_at))
            waited += clock.now() - since
        elif testing := access.trials.intersection(f.capability for f in answer.reasons):
            # A sibling's call is about to show whether the loss still holds.
            patience = session.policy.spans.max_wait / SECOND
            if not (yield from poll(lambda: access.trials.isdisjoint(testing), patience)):
                return answer
        else:
            return answer


def _probe(session: Session, request: Request) -> Flow[None]:
    access, now, group = session.access, session.clock.now(), request.group
    writes = request.effect != "read" or bool(group and not group.admitted)
    names = [request.capability]
    if group and not group.admitted:
        names += [*(session.totals if group.needs is None else group.needs), *group.undo]
    watches = {watch for name in names for watch in access.watching(name)}
    if writes and access.failing:
        needed = (watch for name in session.totals for watch in access.watching(name))
        watches.update(watch for watch in needed if watch.name in access.failing)
    due = [watch for watch in watches if _due(session, watch, writes, now)]
    session.probed.update(watch.name for watch in due)
    yield from probing.look(access, due, session.loop)


def _due(session: Session, watch: Watch, writes: bool, now: int) -> bool:
    blind = session.policy.require_monitoring and watch.name in session.access.failing
    age = watch.max_age if writes or blind else watch.every
    if watch.saw and not watch.saw.granted:  # Else a real call would be let through to test it.
        age = min(watch.max_age, FIRST_BACK_OFF)
    return watch.name not in session.probed or watch.older_than(age, now)


def _admit(
    tx: Tx, session: Session, request: Request, strict: bool
) -> Ticket | Found | Verdict | Refused | Wanted | _Again:
    name, writes = request.capability, request.effect != "read"
    tx.lock(session.chain)
    owner, revision, used = runs.position(tx, session.id, request.key, session.firm)
    parking.check_owner(session, owner)
    old = steps.get(tx, session.chain, request.key) if used else None
    if old and (then := next_for(old, name, request.tool, request.digest)) is not Next.CALL:
        old.result = steps.payload(tx, old, "result") if then is Next.REPLAY else None
        return Found(then, old)
    now = session.clock.now()
    watches = session.access.watching(name) if writes and strict else ()
    lone = not (
        request.group or request.undoes or request.also or request.lease or request.leased_upstream
    )
    judged, verdict = None, clearance.recall(session, name, revision, now) if lone else None
    if verdict is None or (watches and _aged(watches, now)):
        answer = _judge(tx, session, request, revision, watches, now)
        if not isinstance(answer, _Passed):
            return answer
        judged, verdict = answer, answer.verdict
    if request.before and (refusal := request.before(tx)):
        return refusal
    step, repeated = _step(session, request, old, now), bool(old and old.state in UNSETTLED)
    ticket = Ticket(step, verdict, (), _lead(session, name, now), repeated)
    left = 1 if session.policy.partial else session.left(name) or 1
    _count(tx, session, request, old)
    if judged:
        left = _book(tx, session, request, ticket, judged)
        if lone:
            clearance.keep(tx, session, name, revision, verdict)
    else:
        telemetry.judged(tx, session.id, verdict)
    if writes:
        if step.group and (request.undoes or not _tried_before(tx, step.group, old)):
            runs.open_group(tx, session.id, step.group)
        verdicts = (verdict.deprecation[name], verdict.downgrade[name])
        journal.intend(tx, step, used=used, left=left, verdicts=verdicts)
    return ticket


def _judge(
    tx: Tx, session: Session, request: Request, revision: str, watches: Sequence[Watch], now: int
) -> _Passed | Verdict | Wanted | _Again:
    readonly = tx.mode is Mode.READ
    if readonly and request.lease:
        return _Again.WRITABLE
    caller, group, scope = session.access.caller, request.group, scope_of(session, request, now)
    promise = None
    if request.lease:
        promise = providing.promise(tx, request.lease, caller, request.capability, now)
    scope.promised = bool(promise)
    verdict, needs = asking.ask(tx, session, revision, scope, now)
    if watches and _aged(watches, session.clock.now()):
        return _Again.PROBED
    seeks = group and session.access.lessors and not request.lease_sought and not verdict.stops
    if group and seeks and (wanted := _wanted(tx, session, request, group, now)):
        return wanted
    stays_parked = request.undoes and session.state == RunState.PARKED
    resumes = session.state != RunState.RUNNING and not stays_parked
    news = verdict.findings and narrating.news(session, verdict)
    if readonly and (resumes or news or verdict.stops or asking.costs_a_write(session, needs)):
        return _Again.WRITABLE
    if news:
        narrating.narrate(tx, session, verdict, now)
    if verdict.action is not Action.PROCEED and not session.observe:
        asking.book(tx, session, verdict, needs, _owed(request))
        return verdict
    return _Passed(verdict, needs, promise, resumes)


def _aged(watches: Sequence[Watch], now: int) -> bool:
    """The store may have kept a write waiting for longer than its evidence lasts."""
    return any(watch.older_than(max(watch.max_age, SECOND), now) for watch in watches)


def _book(tx: Tx, session: Session, request: Request, ticket: Ticket, judged: _Passed) -> int:
    """Store what an admitted call uses up. Returns the calls that were left, with this one."""
    name, now, group = request.capability, ticket.step.started, ticket.step.group
    if judged.resumes:
        receipts.append(tx, session.chain, Kind.HANDLING, now, {"action": "resumed"})
        runs.set_state(tx, session.id, RunState.RUNNING, now)
        session.assign(tx, state=RunState.RUNNING)
    asking.book(tx, session, judged.verdict, judged.needs, _owed(request))
    [own] = [need for need in judged.needs if need.capability == name]
    ticket.tried = asking.charge(tx, own, now)
    if judged.promise:
        providing.count(tx, session.access.caller, name, now, judged.promise)
    if group and (lease := leasing.covering(session, group, now).get(name)):
        ticket.lease = lease
        leasing.use(tx, session, group, lease, name)
    if any(one.standing.lost != Code.RATE_LIMITED for one in ticket.tried):
        session.access.trials.add(name)
        tx.on_rollback.append(lambda: session.access.trials.discard(name))
    return own.left


def _tried_before(tx: Tx, group: str, old: Step | None) -> bool:
    """Its group is then open already, or ended whole without it and must not be undone now."""
    if old is None or old.state != State.NOT_DONE:
        return False
    others = steps.in_groups(tx, old.chain, [group])
    return any(one.state == State.DONE and one.effect != "read" for one in others)


def _owed(request: Request) -> Mapping[str, int]:
    group = request.group
    if group is None:
        return {}
    left = group.left() if group.session.policy.partial else {}
    return {name: group.undo.get(name, 0) + left.get(name, 0) for name in {*group.undo, *left}}


def _step(session: Session, request: Request, old: Step | None, now: int) -> Step:
    attempt = 1 if old is None else old.attempt + (old.state == State.UNDONE)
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


def _lead(session: Session, capability: str, now: int) -> int:
    """Steps outside the plan count as time between the planned ones. Time parked does not count."""
    since = session.last_planned_step if capability in session.totals else session.last_step
    return 0 if session.refusal else max(now - since, 0)


def _count(tx: Tx, session: Session, request: Request, old: Step | None) -> None:
    name = request.capability
    count(tx, session.flying, name, 1)
    if request.undoes:
        return
    if old and (old.state in (*UNSETTLED, State.DONE) or request.key in session.skipped):
        count(tx, session.spent, old.capability, -1)
    count(tx, session.spent, name, 1)
    if request.group:
        count(tx, request.group.passed, name, 1)
