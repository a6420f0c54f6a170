"""A group's leases: asked for before it starts, renewed if it outgrows them, released after."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.codes import LOSSES, Code
from lameduck.core.evidence import scopes
from lameduck.core.leases import NOT_OFFERED, HeldLease, Lease
from lameduck.core.masks import scrubbed
from lameduck.core.receipts import Kind
from lameduck.core.times import SECOND, span
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.flow import CallFunction, Flow, Result, assign, poll, transact
from lameduck.errors import Refused
from lameduck.runs.plan import Portion
from lameduck.runs.session import Group, Session
from lameduck.store import leases, receipts
from lameduck.store.database import Mode, Tx


class Wanted(Struct):
    """What to ask each provider for, by the name that it was registered under."""

    group: Group
    calls: dict[str, dict[str, int]]
    length: int


def covering(session: Session, group: str | None, now: int) -> Mapping[str, HeldLease]:
    """The leases that are open for a group, by capability."""
    held = session.active.leases.get(group or "", {}).values()
    return {name: one for one in held for name in one.calls if one.covers(name, now)}


def wanted(tx: Tx, group: Group, calling: Portion, now: int) -> Wanted | None:
    """The leases that the group's work, with all of its undo, lacks or would outlast."""
    plan, undo = group.session.plan, Counter(group.undo) | group.undo_met
    portion = Portion(calling.calling, whole=group.needs is None, extra=group.left(), undo=undo)
    length = plan.duration(tx, portion, now).length + plan.policy.spans.margin
    return _lacking(group, plan.work(portion), length, now)


def _lacking(group: Group, work: Mapping[str, int], length: int, now: int) -> Wanted | None:
    session = group.session
    held, lessors = session.active.leases.get(group.id or "", {}), session.access.lessors
    shares: dict[str, dict[str, int]] = {}
    for name, calls in work.items():
        if calls and (under := next((scope for scope in scopes(name) if scope in lessors), None)):
            shares.setdefault(under, {})[name] = calls
    lacking = {
        under: calls
        for under, calls in shares.items()
        if (one := held.get(under)) is None or (one.id and not _enough(one, calls, now + length))
    }
    return Wanted(group, lacking, length) if lacking else None


def _enough(held: HeldLease, calls: Mapping[str, int], end: int) -> bool:
    counted = all(held.calls.get(name, number) >= number for name, number in calls.items())
    return counted and end < held.until and held.asked.issuperset(calls)


def acquire(want: Wanted) -> Flow[Verdict | None]:
    """Returns why the group must not go on, if a provider cannot honour it."""
    group, session = want.group, want.group.session
    mine, turn = object(), f"\0{group.id}"  # No step's key holds a NUL.
    yield from poll(lambda: session.active.keys.setdefault(turn, mine) is mine, math.inf)
    try:
        held = session.active.leases.setdefault(group.id or "", {})
        # A sibling step may have asked while this one waited.
        work = {name: number for calls in want.calls.values() for name, number in calls.items()}
        still = _lacking(group, work, want.length, session.access.clock.now())
        return (yield from _ask(session, group.id or "", held, still)) if still else None
    finally:
        del session.active.keys[turn]


def _ask(
    session: Session, name: str, held: dict[str, HeldLease], want: Wanted
) -> Flow[Verdict | None]:
    for under, calls in want.calls.items():
        old, asked = held.get(under), session.access.clock.now()
        args = (dict(calls), (want.length + SECOND) / SECOND, old.id if old else None)
        answer: Result = yield CallFunction(session.access.lessors[under].lease, args, {})
        lease, error = answer.value, answer.error
        if error is not None and not isinstance(error, Exception):
            raise error
        if isinstance(error, Refused) and error.code != NOT_OFFERED:
            return _refusal(next(iter(calls)), error)
        if isinstance(lease, Lease):
            covered = {one: lease.calls[one] for one in calls if one in lease.calls}
            held[under] = HeldLease(
                lease.id, covered, asked + span(lease.seconds), frozenset(calls)
            )
        elif old is None:
            held[under] = HeldLease(None, {}, 0)
        why = None if error is None else scrubbed(f"{type(error).__name__}: {error}")
        yield from transact(session.access.store, Mode.WRITE, _record, session, name, under, why)
    return None


def _refusal(capability: str, refused: Refused) -> Verdict:
    said = refused.code.partition("_USE_V")[0]
    code = Code(said) if said in LOSSES else Code.HANDOFF_REQUIRED
    message = f"The provider will not promise the group: {scrubbed(refused.message)}"
    finding = Finding(capability, Topic.LEASE, Action.HAND_OFF, code, message, "provider")
    return Verdict.of([replace(finding, successor=refused.successor, retry_at=refused.retry_at)])


def _record(tx: Tx, session: Session, group: str, under: str, failure: str | None) -> None:
    session.fence(tx)
    held = session.active.leases[group]
    if held[under].id or failure:
        _store(tx, session, group)
        facts = {"plan": "lease", "group": group, "lease": held[under], "failure": failure}
        receipts.append(tx, session.chain, Kind.COMPLETION, session.access.clock.now(), facts)


def use(tx: Tx, session: Session, group: str, held: HeldLease, capability: str) -> None:
    """Count one call, in the store too: a resumed group must know what is left."""
    assign(tx, held, calls=held.calls | {capability: max(held.calls[capability] - 1, 0)})
    _store(tx, session, group)


def _store(tx: Tx, session: Session, group: str) -> None:
    held = {under: one for under, one in session.active.leases[group].items() if one.id}
    leases.hold(tx, session.id, group, held)


def broken(held: HeldLease, capability: str) -> None:
    """A promised call was refused, so what is known of the capability counts again."""
    held.calls = {name: calls for name, calls in held.calls.items() if name != capability}


def release(session: Session, groups: Collection[str]) -> Flow[None]:
    """A lease that cannot be released simply ends at its time."""
    for group in groups:
        held = {under: one for under, one in session.active.leases.pop(group, {}).items() if one.id}
        for under, one in held.items():
            if (
                lessor := session.access.lessors.get(under)
            ) and session.access.clock.now() < one.until:
                answer: Result = yield CallFunction(lessor.release, (one.id,), {})
                if answer.error is not None and not isinstance(answer.error, Exception):
                    raise answer.error
        if held:
            yield from transact(
                session.access.store, Mode.WRITE, leases.hold, session.id, group, {}
            )
