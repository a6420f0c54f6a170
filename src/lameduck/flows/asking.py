"""Putting a run's question to the core, and booking what the answer admits."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace as replace_policy
from types import MappingProxyType

from msgspec import Struct, field
from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core import quota
from lameduck.core.assess import judge
from lameduck.core.codes import Code
from lameduck.core.estimate import DEFAULT_STEP, Estimate, estimate
from lameduck.core.evidence import MOST_SKEW, Evidence, back_off, scopes
from lameduck.core.standing import EVERY, Source
from lameduck.core.steps import RunState
from lameduck.core.verdict import Need, Verdict
from lameduck.flows import quotas
from lameduck.flows.access import View
from lameduck.flows.session import Session, include
from lameduck.store import runs, standings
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


def ask(
    tx: Tx, session: Session, revision: str, scope: Scope, now: int
) -> tuple[Verdict, list[Need]]:
    """The verdict, and the needs that it looked at."""
    view, policy = session.access.view(tx, revision), session.policy
    if scope.undoing:
        policy = replace_policy(policy, margin=0)
    if scope.refused:
        policy = replace_policy(policy, max_wait=0)
    needs = [_need(tx, session, view, name, scope, now) for name in _names(session, view, scope)]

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


def _names(session: Session, view: View, scope: Scope) -> list[str]:
    names = [scope.calling] if scope.calling else []
    if scope.whole:
        every = not scope.calling or session.policy.require_monitoring or session.access.failing
        names += session.totals if every else session.limited(view)
    if len(names) == 1 and not scope.extra and not scope.undo:
        return names
    return sorted({*names, *scope.extra, *scope.undo})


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
    imposed = filter(quotas.is_imposed, evidence) if volatile else ()
    promised = max([quotas.promised(tx, one, now) for one in imposed] or [0])
    if scope.refused:
        evidence = [
            replace(one, retry=max(one.retry, now + 1)) if one.retry else one for one in evidence
        ]
    answered, failure = access.history(tx, name).answered, None
    if answered and answered > now + MOST_SKEW:
        answered = None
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
    names = {*scope.extra, *scope.undo, *filter(None, [scope.calling])}
    return {
        name: _left(session, name, scope) + scope.undo.get(name, 0)
        for name in names.union(session.totals if scope.whole else ())
    }


def duration(tx: Tx, session: Session, scope: Scope, now: int) -> Estimate:
    if scope.undoing:
        return Estimate(0, "undo")
    planned, bound = sum(session.totals.values()), session.policy.spans.duration
    if bound and not planned:
        return Estimate(max(bound - (now - session.entered), min(bound, DEFAULT_STEP)), "declared")
    calls = Counter(work(session, scope)) + session.flying.copy()
    paces = {name: session.access.history(tx, name).pace for name in calls}
    return estimate(calls, session.policy, paces, planned)


def _pools(needs: list[Need]) -> dict[tuple[str, bool], list[Need]]:
    """The needs that draw on each quota, by its name and whether all callers share it."""
    pools: dict[tuple[str, bool], list[Need]] = {}
    for need in needs:
        for one in need.evidence:
            if one.standing.rationed:
                members = pools.setdefault((one.capability, one.caller == EVERY), [])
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
        others = [] if scope.admitted else runs.reserved(tx, name, session.id, caller)
        taken = sum(calls for _, owner, calls in others if not check_owners or tx.alive(owner))
        taken += sum(need.left + need.undo for need in members)
        for need in members:
            most[need.capability] = max(most[need.capability], taken - need.left - need.undo)
            need.reserved = most[need.capability]


def costs_a_write(session: Session, needs: list[Need]) -> bool:
    """Whether `book` or `charge` has anything to store."""
    return any(
        need.capability not in session.depends or any(one.volatile for one in need.evidence)
        for need in needs
    )


def book(
    tx: Tx, session: Session, verdict: Verdict, needs: list[Need], owed: Mapping[str, int] = _NONE
) -> None:
    """Hold quota for admitted work, and for the undo that is ``owed``; a stopped run holds none."""
    telemetry.judged(tx, session.id, verdict)
    if verdict.stops:
        if session.reserved:
            runs.unreserve(tx, session.id)
            session.assign(tx, reserved={})
        if not session.observe:
            return
    for need in needs:
        if need.capability not in session.depends:
            include(tx, session.depends, need.capability)
            runs.depend(tx, session.id, need.capability)
            standings.mention(tx, need.capability, session.access.caller)
    if session.observe or not session.owner:
        return
    for name in {name for name, _ in _pools(needs)}:
        under = [need.capability for need in needs if name in scopes(need.capability)]
        planned = 0 if session.policy.partial else sum(map(session.left, under))
        calls = planned + sum(owed.get(capability, 0) for capability in under)
        if calls != session.reserved.get(name, 0):
            runs.reserve(tx, name, session.id, session.access.caller, session.owner, calls)
            session.assign(tx, reserved=session.reserved | {name: calls})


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
