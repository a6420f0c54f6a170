"""Putting a run's question to the core, and booking what the answer admits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace as replace_policy
from types import MappingProxyType

from msgspec import Struct, field
from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core import quota
from lameduck.core.assess import judge
from lameduck.core.codes import Code
from lameduck.core.estimate import DEFAULT_STEP, Estimate, Work
from lameduck.core.evidence import Evidence, back_off
from lameduck.core.standing import EVERY, Source
from lameduck.core.steps import RunState
from lameduck.core.verdict import Need, Verdict
from lameduck.flows import quotas
from lameduck.flows.access import View
from lameduck.flows.session import Session, include
from lameduck.flows.shortlist import FEW, Shortlist
from lameduck.flows.workload import in_use
from lameduck.store import demand, runs, standings
from lameduck.store.database import Tx

_NONE: Mapping[str, int] = MappingProxyType({})


class Scope(Struct):
    """Which work has to fit."""

    calling: str | None = None
    """The capability that is about to be called."""
    writes: bool = True
    whole: bool = True
    """All that the run has left."""
    extra: Mapping[str, int] = field(default_factory=lambda: _NONE)
    """At least these calls: what a group has left."""
    undo: Mapping[str, int] = field(default_factory=lambda: _NONE)
    admitted: bool = False
    """The work is half done, so it goes before other runs' needs."""
    undoing: bool = False
    """It is tried for as long as the capability lasts, with no estimate and no margin."""
    refused: bool = False
    """The call has just been refused, so it is not let through or waited for again."""
    leased: Collection[str] = ()
    """The provider has promised these, so what has been observed of them does not count."""
    promised: bool = False
    """This store has promised the call, so its operator's changes wait."""
    grouped: bool = False
    added: Collection[str] = ()
    """Only these needs are new since the whole run was judged."""


def ask(
    tx: Tx, session: Session, revision: str, scope: Scope, now: int
) -> tuple[Verdict, list[Need]]:
    """The verdict, and the needs that it looked at."""
    view = session.access.view(tx, revision)
    others = _others(session, view, scope)
    if len(others) <= FEW or others is session.totals:
        return _ask(tx, session, view, scope, others, now)
    shortlist = session.shortlist
    if shortlist is None or not shortlist.holds(view, now):
        shortlist = session.shortlist = Shortlist(view, now)
    shortlist.asked = None
    verdict, needs = _ask(tx, session, view, scope, shortlist.choose(tx, session, others), now)
    if verdict.stops or any(one.code == Code.HANDOFF_REQUIRED for one in verdict.findings):
        return _ask(tx, session, view, scope, others, now)  # One problem never hides another.
    shortlist.asked = None if scope.admitted or scope.leased or scope.promised else needs
    return verdict, needs


def _ask(
    tx: Tx, session: Session, view: View, scope: Scope, others: Collection[str], now: int
) -> tuple[Verdict, list[Need]]:
    policy = session.policy
    if scope.undoing:
        policy = replace_policy(policy, margin=0)
    if scope.refused:
        policy = replace_policy(policy, max_wait=0)
    needs = [_need(tx, session, view, name, scope, now) for name in _names(scope, others)]

    def verdict() -> Verdict:
        return judge(
            needs,
            policy,
            now,
            lambda: duration(tx, session, scope, now),
            calling=scope.calling,
            writes=scope.writes,
            handed_off=session.state == RunState.PARKED,
        )

    pools = _pools(needs)
    if not pools:
        return verdict(), needs
    _share(tx, session, scope, pools, check_owners=False)
    answer = verdict()
    if answer.stops and any(need.reserved for need in needs):
        _share(tx, session, scope, pools, check_owners=True)
        answer = verdict()
    return answer, needs


def _others(session: Session, view: View, scope: Scope) -> Collection[str]:
    """The run's needs that count besides the ones that the scope names."""
    if not scope.whole:
        return ()
    first = not scope.calling and not scope.added
    every = first or session.policy.require_monitoring or session.access.failing
    return session.totals if every else session.limited(view)


def _names(scope: Scope, others: Collection[str]) -> list[str]:
    names = [scope.calling] if scope.calling else [*scope.added]
    if len(names) == 1 and not others and not scope.extra and not scope.undo:
        return names
    return sorted({*names, *others, *scope.extra, *scope.undo})


def _left(session: Session, name: str, scope: Scope) -> int:
    planned = session.left(name) if scope.whole else 0
    return max(planned, scope.extra.get(name, 0), int(name == scope.calling))


def _need(tx: Tx, session: Session, view: View, name: str, scope: Scope, now: int) -> Need:
    access = session.access
    evidence, volatile, _ = view.of(name)
    if volatile:
        evidence = [one for one in evidence if one.capability not in volatile]
        for under in volatile:
            evidence += filter(access.applies, quotas.current(tx, under, access.caller))
    if scope.promised and name == scope.calling:
        evidence = [one for one in evidence if one.standing.kind != Source.OPERATOR]
    promised = quotas.most_promised(tx, evidence, now) if volatile else 0
    if scope.refused:
        evidence = [
            replace(one, retry=max(one.retry, now + 1)) if one.retry else one for one in evidence
        ]
    answered, failure = access.history(tx, name).answered_by(now), None
    if session.answered:
        answered = max(answered or 0, session.answered)
    for watch in access.watching(name):
        failure = failure or access.failing.get(watch.name)
        if watch.at and not failure:
            answered = max(answered or 0, watch.at)
    if leased := name in scope.leased:
        evidence = [one for one in evidence if not one.standing.observed]
        answered, failure = now, None
    left, undo = _left(session, name, scope), scope.undo.get(name, 0)
    return Need(
        name,
        evidence,
        left,
        undo,
        session.flying[name],
        0,
        scope.undoing or name in session.depends,
        answered,
        failure,
        promised,
        scope.grouped and not leased and left + undo > 0,
    )


def work(session: Session, scope: Scope) -> dict[str, int]:
    """The calls that are yet to be made, with their undo."""
    calls = {name: session.left(name) for name in session.totals} if scope.whole else {}
    for name in {*scope.extra, *scope.undo, *filter(None, [scope.calling])}:
        calls[name] = _left(session, name, scope) + scope.undo.get(name, 0)
    return calls


def duration(tx: Tx, session: Session, scope: Scope, now: int) -> Estimate:
    if scope.undoing:
        return Estimate(0, "undo")
    bound = session.policy.spans.duration
    planned = sum(session.totals.values()) if bound else 0
    if bound and not planned:
        return Estimate(max(bound - (now - session.entered), min(bound, DEFAULT_STEP)), "declared")
    named = {*scope.extra, *scope.undo, *filter(None, [scope.calling]), *in_use(session.flying)}

    def update(work: Work, names: Iterable[str]) -> None:
        for name in names:
            calls = _left(session, name, scope) + scope.undo.get(name, 0)
            calls += max(session.flying.get(name, 0), 0)
            work.set(name, calls, session.access.history(tx, name).pace if calls else None)

    if scope.whole and len(session.totals) > FEW:
        with session.workload.kept(session, named) as (work, changed):
            update(work, changed)
            return work.estimate(planned)
    work = Work(session.policy)
    update(work, named.union(session.totals if scope.whole else ()))
    return work.estimate(planned)


def _pools(needs: list[Need]) -> dict[tuple[str, bool], list[Need]]:
    """The needs that draw on each quota, by its name and whether all callers share it."""
    pools: dict[tuple[str, bool], list[Need]] = {}
    for need in needs:
        for one in need.evidence:
            if one.standing.rationed:
                name, pool = one.capability, one.standing.pool
                name = f"{name.rpartition('/')[0]}#{pool}" if pool else name
                members = pools.setdefault((name, one.caller == EVERY), [])
                if not members or members[-1] is not need:
                    members.append(need)
    return pools


def _share(
    tx: Tx,
    session: Session,
    scope: Scope,
    pools: dict[tuple[str, bool], list[Need]],
    *,
    check_owners: bool,
) -> None:
    """Set what other work needs of each quota. Seeing who is dead costs, so it is done last."""
    most: Counter[str] = Counter()
    for (name, everyone), members in pools.items():
        caller = None if everyone else session.access.caller
        taken = 0
        if not scope.admitted:
            taken = demand.reserved(tx, name, session.id, caller, live=check_owners)
        taken += sum(need.left + need.undo for need in members)
        for need in members:
            most[need.capability] = max(most[need.capability], taken - need.left - need.undo)
            need.reserved = most[need.capability]


def costs_a_write(session: Session, needs: list[Need]) -> bool:
    """Whether `book` or `charge` has anything to store."""
    for need in needs:
        if need.capability not in session.depends:
            return True
        if need.evidence and any(one.volatile for one in need.evidence):
            return True
    return False


def book(
    tx: Tx, session: Session, verdict: Verdict, needs: list[Need], owed: Mapping[str, int] = _NONE
) -> None:
    """Hold quota for admitted work, and for the undo that is ``owed``; a stopped run holds none."""
    telemetry.judged(tx, session.id, verdict)
    if verdict.stops:
        if session.reserved:
            demand.unreserve(tx, session.id)
            session.assign(tx, reserved={})
        if not session.observe:
            return
    for need in needs:
        if need.capability not in session.depends:
            include(tx, session.depends, need.capability)
            runs.depend(tx, session.id, need.capability)
            standings.mention(tx, need.capability, session.access.caller)
    if session.shortlist and session.shortlist.asked is needs:
        session.shortlist.settle(tx, verdict, needs, owed)
    if session.observe or not session.owner:
        return
    changed = {}
    for (name, _), members in _pools(needs).items():
        under = [need.capability for need in members]
        planned = 0 if session.policy.partial else sum(map(session.left, under))
        calls = planned + sum(owed.get(capability, 0) for capability in under)
        if calls != session.reserved.get(name, 0):
            demand.reserve(tx, name, session.id, session.access.caller, session.owner, calls)
            changed[name] = calls
    if changed:
        session.assign(tx, reserved=session.reserved | changed)


def charge(tx: Tx, need: Need, now: int) -> list[Evidence]:
    """Count one call against its quotas. Returns the observed losses that it is let through."""
    tried = []
    for one in need.evidence:
        if not one.volatile:
            continue
        if one.standing.rationed:
            one = replace(one, usage=quota.spend(one, now))
        if one.retry is not None:
            tried.append(one)
            if one.standing.lost != Code.RATE_LIMITED:
                one = replace(one, retry=max(one.retry, now + back_off(one.tries)))
        quotas.store(tx, one)
    return tried
