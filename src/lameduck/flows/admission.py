"""The two halves of a step: the verdict with the intent, and the outcome with its evidence."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF, Evidence
from lameduck.core.leases import Held
from lameduck.core.receipts import Kind, run_chain
from lameduck.core.standing import Standing
from lameduck.core.steps import UNSETTLED, Next, RunState, State, Step, next_for
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Verdict
from lameduck.errors import Refused, StoreError
from lameduck.flows import (
    asking,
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
    """A call that was admitted. Whoever holds it must `finish` it."""

    step: Step
    verdict: Verdict
    tried: list[Evidence]
    """The observed losses that it was let through to test."""
    lead: int
    """The time since the step before it."""
    repeated: bool
    """An earlier try of it may have had an effect."""
    lease: Held | None
    waited: int = 0
    span: telemetry.Span = telemetry.NO_SPAN


class Found(Struct):
    """The key has been used, and is not simply called again."""

    next: Next
    step: Step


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
    mode = Mode.READ if request.effect == "read" else Mode.SYNCED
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
    readonly, writes = tx.mode is Mode.READ, request.effect != "read"
    if not readonly:
        tx.lock(session.chain)
    owner, revision, used = runs.position(tx, session.id, request.key, session.sole_owner)
    parking.check_owner(session, owner)
    old = steps.get(tx, session.chain, request.key) if used else None
    then = next_for(old, request.capability, request.tool, request.digest)
    if old and then is not Next.CALL:
        old.result = steps.payload(tx, old, "result") if then is Next.REPLAY else None
        return Found(then, old)
    now = session.clock.now()
    if readonly and request.lease:
        return _Again.WRITABLE
    caller, group, scope = session.access.caller, request.group, scope_of(session, request, now)
    promise = request.lease and providing.promise(
        tx, request.lease, caller, request.capability, now
    )
    scope.promised = bool(promise)
    verdict, needs = asking.ask(tx, session, revision, scope, now)
    # The store may have kept this waiting for longer than the evidence lasts.
    for watch in session.access.watching(request.capability) if writes and strict else ():
        if watch.older_than(max(watch.max_age, SECOND), session.clock.now()):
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
    if request.before and (refusal := request.before(tx)):
        return refusal
    step = _step(session, request, old, now)
    lead = _lead(session, request.capability, now)
    if resumes:
        receipts.append(tx, session.chain, Kind.HANDLING, now, {"action": "resumed"})
        runs.set_state(tx, session.id, RunState.RUNNING, now)
        session.assign(tx, state=RunState.RUNNING)
    _count(tx, session, request, old)
    asking.book(tx, session, verdict, needs, _owed(request))
    [own] = [need for need in needs if need.capability == request.capability]
    tried = asking.charge(tx, own, now)
    if isinstance(promise, Promise):
        providing.count(tx, caller, request.capability, now, promise)
    lease = leasing.covering(session, step.group, now).get(own.capability) if step.group else None
    if lease and step.group:
        leasing.use(tx, session, step.group, lease, own.capability)
    if tried and any(one.standing.lost != Code.RATE_LIMITED for one in tried):
        session.access.trials.add(request.capability)
        tx.on_rollback.append(lambda: session.access.trials.discard(request.capability))
    if writes:
        if step.group and (request.undoes or not _tried_before(tx, step.group, old)):
            runs.open_group(tx, session.id, step.group)
        verdicts = [verdict.deprecation[own.capability], verdict.downgrade[own.capability]]
        journal.intend(tx, step, used=used, left=own.left, verdicts=verdicts)
    return Ticket(step, verdict, tried, lead, bool(old and old.state in UNSETTLED), lease)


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
        state=str(State.STARTED),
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


def finish(
    session: Session,
    ticket: Ticket,
    step: Step,
    reports: Sequence[tuple[str, Standing]] = (),
    after: Callable[[Tx], object] | None = None,
) -> Flow[None]:
    """Commit the outcome that ``step`` holds, and what the call's answers said of capabilities.

    It is not synced: a power cut can only turn it into "unknown". ``after`` joins the transaction.
    """
    name, now = step.capability, session.clock.now()
    step.ended = now
    try:
        # A lock may pass. After that the result goes, in case it is what the store has no room for.
        for failures in range(3):
            try:
                args = (session, ticket, step, reports, after)
                yield Job(session.store, Mode.WRITE, _conclude, args, brief=True)
                break
            except StoreError as error:
                if not step.result:
                    raise
                step = replace(step, result=None, error=str(error)) if failures else step
    except BaseException:
        ticket.span.end(failed=True)
        raise
    finally:
        if ticket.tried:
            session.access.trials.discard(name)
        session.changes += 1
    telemetry.concluded(ticket.span, step)
    history = session.access.histories[name]
    if step.state == State.DONE:
        if not session.clock.jumped_since(step.started - ticket.lead):
            history.add(max(ticket.lead - ticket.waited, 0) + max(now - step.started, 1))
        history.answered = now
    session.last_step = now
    if name in session.totals:
        session.last_planned_step = now


def _conclude_again(tx: Tx, step: Step, shared: bool, after: Callable[[Tx], object] | None) -> None:
    """Write an outcome that the database lost in a crash. A shared run replays no reads."""
    tx.lock(step.chain)
    held, now = steps.get(tx, step.chain, step.key), step.ended or 0
    if step.effect == "read":
        row = None if shared else runs.get(tx, step.chain.removeprefix(run_chain("")))
        if row and row.owner == step.owner and (held is None or held.seq < step.seq):
            journal.conclude_read(tx, step, now, used=held is not None)
    elif held and held.seq == step.seq and held.state in UNSETTLED and held.state != step.state:
        journal.conclude(tx, step, now)
        if after:
            after(tx)


def _conclude(
    tx: Tx,
    session: Session,
    ticket: Ticket,
    step: Step,
    reports: Sequence[tuple[str, Standing]],
    after: Callable[[Tx], object] | None,
) -> None:
    now = step.ended or 0
    if step.effect == "read":
        tx.lock(session.chain)
        owner, _, used = runs.position(tx, session.id, step.key, session.sole_owner)
        if owner == step.owner or session.shared:
            journal.conclude_read(tx, step, now, used=used)
    else:
        journal.conclude(tx, step, now)
    if session.owner is None:  # A late answer, after the run was left and sealed.
        receipts.seal(tx, session.chain)
    else:
        tx.if_lost(_conclude_again, step, session.shared, after)
    count(tx, session.flying, step.capability, -1)
    if ticket.tried and step.state == State.DONE:
        learning.overturn(tx, ticket.tried, now)
    for capability, standing in reports:
        answered = session.access.history(tx, capability).answered
        learning.record(tx, session.access.caller, capability, standing, now, answered)
    if after:
        after(tx)
