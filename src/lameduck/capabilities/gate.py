"""The gate, which admits every entry point's calls: load, judge, charge.

A step, a proxied call, an HTTP request and a provider's call differ only in what they ask of it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.capabilities import quotas
from lameduck.capabilities.access import Access, View
from lameduck.core import quota
from lameduck.core.assess import judge
from lameduck.core.codes import Code
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import MOST_SKEW, Evidence, back_off, scopes
from lameduck.core.policy import Policy
from lameduck.core.standing import EVERY, WRITES_ONLY, Source
from lameduck.core.streaks import signs_in
from lameduck.core.times import micros
from lameduck.core.verdict import Need, Topic, Verdict
from lameduck.store import demand, leases, standings
from lameduck.store.database import Tx
from lameduck.store.leases import Promise

Pools = dict[tuple[str, bool], list[Need]]
"""The needs that draw on each quota, by its name and whether all callers share it."""


class Gate(Struct):
    """One caller's question, put inside one transaction.

    ``heeds`` picks the standings that bind this caller. Without a ``view``, all are read afresh.
    ``monitored`` is the access whose probes and answers show whether anyone is looking.
    """

    tx: Tx
    caller: str
    now: int
    heeds: Callable[[Evidence], bool]
    view: View | None = None
    monitored: Access | None = None
    only_reads: bool = False
    """The call that is asked about is a read, so a denial of writes does not concern it."""

    def standings(self, capability: str) -> list[Evidence]:
        """What binds the caller, with counts as they are now, and locked if they may be changed."""
        if self.view is None:
            cached: list[Evidence] = []
            changing = standings.names_among(self.tx, scopes(capability), self.caller)
        else:
            cached, changing, _ = self.view.of(capability)
        if not changing:
            return cached
        found = [one for one in cached if one.capability not in changing]
        for name in changing:
            found += filter(self.heeds, quotas.current(self.tx, name, self.caller))
        return found

    def is_clear(self, capability: str, policy: Policy) -> bool:
        """No standing limits it, and it has answered lately, so there is nothing to `load`."""
        access, view = self.monitored, self.view
        if not (access and view) or view.of(capability).evidence or access.probes.failing:
            return False
        answered = access.history(self.tx, capability).answered
        return answered is not None and 0 <= self.now - answered <= policy.spans.evidence_age

    def load(
        self,
        capability: str,
        left: int = 1,
        *,
        undo: int = 0,
        in_flight: int = 0,
        depends: bool = False,
        evidence: list[Evidence] | None = None,
        leased: bool = False,
        promised: bool = False,
        refused: bool = False,
        grouped: bool = False,
        renews: str | None = None,
    ) -> Need:
        """One capability's part in the question. ``evidence`` stands in for `standings`.

        A provider has ``leased`` it, so what has been observed of it does not count. This store has
        ``promised`` the call, so its operator's changes wait. The call has just been ``refused``,
        so it is not let through to test the loss. The lease that is being renewed holds no quota.
        """
        now = self.now
        found = self.standings(capability) if evidence is None else evidence
        held_by_leases = 0
        if found:
            if self.only_reads:
                found = [one for one in found if one.standing.source != WRITES_ONLY]
            if any(one.retry for one in found) and signs_in(capability):
                found = [_due(one, now) if one.capability != capability else one for one in found]
            if promised:
                found = [one for one in found if one.standing.kind != Source.OPERATOR]
            if leased:
                found = [one for one in found if not one.standing.observed]
            if refused:
                found = [_not_before(one, now + 1) for one in found]
            held_by_leases = quotas.most_promised(self.tx, found, now, renews)
        answered, probe_failure = (now, None) if leased else self._last_seen(capability)
        return Need(
            capability,
            found,
            left,
            undo,
            in_flight,
            depends=depends,
            answered=answered,
            probe_failure=probe_failure,
            promised=held_by_leases,
            best_effort=grouped and not leased and left + undo > 0,
        )

    def _last_seen(self, capability: str) -> tuple[int | None, str | None]:
        """When there was last evidence about a capability, and why its probe fails if it does."""
        access = self.monitored
        if access is None or self.view is None:
            return None, None
        answered = access.history(self.tx, capability).answered
        times = [answered, access.listed_at, self.view.of(capability).observed_at]
        failure = None
        for watch in access.probes.of(capability):
            failure = failure or access.probes.failing.get(watch.name)
            times.append(None if failure else watch.at)
        # What is dated ahead came from a clock that was wrong.
        latest, seen = self.now + MOST_SKEW, 0
        for at in times:
            if at and seen < at <= latest:
                seen = at
        return seen or None, failure

    def judge(
        self,
        needs: Sequence[Need],
        policy: Policy,
        duration: Callable[[], Estimate],
        *,
        run: str = "",
        reservations: bool = True,
        calling: str | None = None,
        writes: bool = True,
        handed_off: bool = False,
    ) -> Verdict:
        """The verdict. With ``reservations``, what runs other than ``run`` hold is not on offer."""
        shared = pools(needs)
        # Each count is closer than the last and costs more, so it is made only if that can matter.
        for count in (demand.at_most, demand.of_others, demand.of_living_others):
            if shared:
                self._share(shared, run if reservations else None, count)
            verdict = judge(
                needs,
                policy,
                self.now,
                duration,
                calling=calling,
                writes=writes,
                handed_off=handed_off,
            )
            if not (shared and any(need.reserved for need in needs)):
                break
            short = any(finding.topic is Topic.QUOTA for finding in verdict.findings)
            if not (verdict.stops or (short and count is demand.at_most)):
                break
        return verdict

    def _share(self, shared: Pools, run: str | None, count: demand.Count) -> None:
        """Set what other work needs of each quota: other runs, and the needs that share it."""
        most: Counter[str] = Counter()
        for (name, everyone), members in shared.items():
            taken = sum(need.left + need.undo for need in members)
            if run is not None:
                caller = None if everyone else self.caller
                taken += count(self.tx, name, run, caller)
            for need in members:
                others = taken - need.left - need.undo
                need.reserved = most[need.capability] = max(most[need.capability], others)

    def charge(self, need: Need, promise: Promise | None = None) -> list[Evidence]:
        """Count one call against its quotas and its lease. Returns the losses that it will test."""
        evidence, tested = need.evidence, []
        if promise:
            leases.put(self.tx, promise._replace(calls=promise.calls - 1))
            evidence = [*evidence, *filter(quotas.is_imposed, self.standings(need.capability))]
        for one in evidence:
            if not one.volatile:
                continue
            if one.standing.rationed:
                one = replace(one, usage=quota.spend(one, self.now))
            if one.retry is not None:
                tested.append(one)
                if one.standing.lost != Code.RATE_LIMITED:
                    one = _not_before(one, self.now + back_off(one.tries))
            quotas.store(self.tx, one)
        return tested


def ended(view: View, capabilities: Iterable[str], now: int) -> Verdict | None:
    """What stops even a call that has been admitted: a revocation, or a deadline that has passed.

    Only what was imposed counts. That never changes within a view, so no transaction is needed.
    """
    needs = [
        Need(name, ends, left=1, depends=True, answered=now)
        for name in capabilities
        if (ends := [one for one in view.of(name).evidence if _has_ended(one, now)])
    ]
    return judge(needs, Policy(), now, lambda: Estimate(0, "one call")) if needs else None


def _has_ended(evidence: Evidence, now: int) -> bool:
    standing = evidence.standing
    if standing.observed:
        return False
    ends = filter(None, (standing.deadline, standing.credential_expires))
    return standing.lost not in (None, Code.RATE_LIMITED) or any(micros(at) <= now for at in ends)


def pools(needs: Sequence[Need]) -> Pools:
    found: Pools = {}
    for need in needs:
        for one in need.evidence:
            if one.standing.rationed:
                name, pool = one.capability, one.standing.pool
                name = f"{name.rpartition('/')[0]}#{pool}" if pool else name
                members = found.setdefault((name, one.caller == EVERY), [])
                if not members or members[-1] is not need:
                    members.append(need)
    return found


def _due(loss: Evidence, now: int) -> Evidence:
    """The call that may mend a loss of the whole service is always let through to test it."""
    mendable = loss.standing.lost in (Code.CREDENTIAL_EXPIRED, Code.DENIED)
    return replace(loss, retry=now) if mendable and loss.standing.kind == Source.ANSWER else loss


def _not_before(loss: Evidence, at: int) -> Evidence:
    return replace(loss, retry=max(loss.retry, at)) if loss.retry else loss
