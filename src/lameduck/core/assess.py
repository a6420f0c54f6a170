"""The one question, asked before a run starts and again before each step."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache

from lameduck.core import checks
from lameduck.core.estimate import MOST_SAMPLES, Estimate, Pace, estimate
from lameduck.core.evidence import Evidence
from lameduck.core.policy import Policy
from lameduck.core.rules.deprecation import deprecation
from lameduck.core.rules.downgrade import downgrade
from lameduck.core.rules.rationing import rationing
from lameduck.core.standing import EVERY, Standing
from lameduck.core.times import Span, micros, span
from lameduck.core.verdict import (
    Action,
    DeprecationVerdict,
    DowngradeVerdict,
    Finding,
    Need,
    Topic,
    Verdict,
)


def judge(
    needs: Sequence[Need],
    policy: Policy,
    now: int,
    duration: Callable[[], Estimate],
    *,
    calling: str | None = None,
    writes: bool = True,
    handed_off: bool = False,
) -> Verdict:
    """`assess` on checked values. ``duration`` is only worked out if something ends."""
    findings: list[Finding] = []
    ends: dict[str, DeprecationVerdict] = {}
    losses: dict[str, DowngradeVerdict] = {}
    waiting = 0
    for need in needs:
        if need.evidence:
            wait, found = rationing(need, policy, now, calling in (None, need.capability))
            waiting += wait
            findings += found
    known: list[Estimate] = []

    def with_waits() -> Estimate:
        if not known:
            work = duration()
            basis = f"{work.basis}, with waits for quota" if waiting else work.basis
            known.append(Estimate(work.length + waiting, basis))
        return known[0]

    first: list[Finding] = []
    for need in needs:
        name, blind = need.capability, _is_blind(need, policy, now)
        if need.evidence or blind:
            ends[name], found = deprecation(need, policy, now, with_waits, handed_off)
            first += found
            losses[name], found = downgrade(need, policy, now, writes=writes, blind=blind)
            first += found
        else:
            ends[name] = DeprecationVerdict.NO_DEPRECATION
            losses[name] = DowngradeVerdict.CAPABILITIES_STABLE
        if need.best_effort:
            message = f"No lease covers {need.capability}, so the group is best effort."
            findings.append(Finding(need.capability, Topic.LEASE, Action.PROCEED, None, message))
    if not first and not findings:
        return Verdict(Action.PROCEED, (), ends, losses)
    return Verdict.of(first + findings, ends, losses)


@lru_cache(1024)
def without_findings(capability: str) -> Verdict:
    """What `judge` says of one need that has no evidence against it and was seen lately."""
    ends = {capability: DeprecationVerdict.NO_DEPRECATION}
    losses = {capability: DowngradeVerdict.CAPABILITIES_STABLE}
    return Verdict(Action.PROCEED, (), ends, losses)


def _is_blind(need: Need, policy: Policy, now: int) -> bool:
    seen = need.answered
    for evidence in need.evidence:
        standing = evidence.standing
        if standing.observed and not evidence.misdated(now):
            seen = max(seen or 0, micros(standing.observed_at) if standing.observed_at else now)
    return bool(need.probe_failure) or seen is None or now - seen > policy.spans.evidence_age


def assess(
    needs: Mapping[str, int],
    standings: Mapping[str, Standing | Sequence[Standing]],
    *,
    now: datetime,
    in_flight: Mapping[str, int] | None = None,
    policy: Policy | None = None,
    undo: Mapping[str, int] | None = None,
    reserved: Mapping[str, int] | None = None,
    durations: Mapping[str, Sequence[Span]] | None = None,
    depends_on: Collection[str] = (),
    handoff_committed: bool = False,
) -> Verdict:
    """Does what is left of the work fit inside what is left of its capabilities?

    A pure function. ``needs``, ``in_flight``, ``undo`` and ``reserved`` (by other runs) count calls
    per capability. A capability may have a standing from each of several sources. ``durations``
    holds the times of past steps, and ``depends_on`` what the run used before any cutoff.
    """
    at, policy = micros(now, "now"), policy or Policy()
    left = checks.calls(needs)
    flying = checks.calls({} if in_flight is None else in_flight, "in_flight")
    undos = checks.calls({} if undo is None else undo, "undo")
    others = checks.calls({} if reserved is None else reserved, "reserved")
    if isinstance(depends_on, str):
        raise TypeError(f"depends_on must be a set of capabilities, such as {{{depends_on!r}}}")
    if not isinstance(standings, Mapping):
        raise TypeError(f"standings must map capabilities to standings, not {standings!r:.80}")
    paces = {
        name: Pace([span(sample, "a step's duration") for sample in samples[-MOST_SAMPLES:]])
        for name, samples in (durations or {}).items()
    }
    asked = []
    for name in {**left, **flying, **undos, **standings}:
        given = standings.get(name, ())
        known = list(given) if isinstance(given, Sequence) else [given]
        if not all(isinstance(standing, Standing) for standing in known):
            raise TypeError(f"standings[{name!r}] must be a Standing or a list of them")
        calls = flying.get(name, 0)
        evidence = [Evidence(name, EVERY, one, ((at, calls),) if calls else ()) for one in known]
        counts = (left.get(name, 0), undos.get(name, 0), calls, others.get(name, 0))
        asked.append(Need(name, evidence, *counts, depends=name in depends_on or calls > 0))
    work = {need.capability: need.left + need.undo + need.in_flight for need in asked}
    checks.flag(handoff_committed, "handoff_committed")
    duration = estimate(work, policy, paces, sum(left.values()))
    return judge(asked, policy, at, lambda: duration, handed_off=handoff_committed)
