"""Of a run's many needs, those that can change its next verdict.

A need is calm if it fitted with no wait when it was last judged. It still does while its standings,
its calls left and the reservations on it are the same. Only its end comes closer, and if the work
fits before the first of those ends, it fits before them all.
"""

from collections.abc import Collection, Mapping
from heapq import heappop, heappush
from typing import Protocol

from lameduck.capabilities import quotas
from lameduck.capabilities.access import View
from lameduck.core.evidence import Evidence
from lameduck.core.standing import EVERY
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Need, Topic, Verdict
from lameduck.runs.workload import Changes, in_use
from lameduck.store import demand
from lameduck.store.database import Tx

FEW = 8
"""Up to this many needs are as quick to judge as to sort out."""
_GOOD_FOR = 5 * SECOND
"""Findings that stop nothing, such as evidence having aged, are recorded at most this late."""


class Progress(Protocol):
    """What a shortlist reads of a run's plan."""

    @property
    def totals(self) -> Mapping[str, int]: ...
    @property
    def spent(self) -> Mapping[str, int]: ...
    @property
    def reserved(self) -> Mapping[str, int]: ...
    @property
    def in_flight(self) -> Mapping[str, int]: ...
    def left(self, capability: str) -> int: ...


class Shortlist:
    def __init__(self, view: View, now: int) -> None:
        self.view, self.made = view, now
        self.asked: list[Need] | None = None
        """The needs of the latest verdict, if it can show that they are calm."""
        self._limited: Collection[str] = ()
        self._restless: set[str] = set()
        """Those that are not calm."""
        self._ends: list[tuple[int, str]] = []
        """A heap, which loses a need once no calls to it are left."""
        self._ending: set[str] = set()
        self._changes = Changes()
        self._mark: demand.ChangeCursor | None = None
        self._rationed = False

    def holds(self, view: View, now: int) -> bool:
        return view is self.view and 0 <= now - self.made < _GOOD_FOR

    def choose(self, tx: Tx, caller: str, limited: Collection[str], plan: Progress) -> set[str]:
        restless = self._restless
        if limited is not self._limited:
            added, self._limited = set(limited).difference(self._limited), limited
            self._rationed = self._rationed or any(self.view.of(name).changing for name in added)
            restless |= added
        restless |= self._changes.since(plan.totals, dict(plan.spent), plan.reserved)
        if self._rationed:
            before = self._mark
            tx.on_rollback.append(lambda: setattr(self, "_mark", before))
            drawn_on, self._mark = demand.changed(tx, caller, before)
            restless.update(limited if drawn_on is None else drawn_on)
        while self._ends and not plan.left(self._ends[0][1]):
            self._ending.discard(heappop(self._ends)[1])
        restless.difference_update([name for name in list(restless) if name not in limited])
        flying = (name for name in in_use(plan.in_flight) if name in limited)
        return {*restless, *flying, *(name for _, name in self._ends[:1])}

    def settle(self, tx: Tx, verdict: Verdict, needs: list[Need], but: Collection[str]) -> None:
        """Take in a verdict that has been recorded, and whose quota has been reserved."""
        tx.on_rollback.append(lambda: self._restless.update(self._limited))
        troubled = {one.capability for one in verdict.findings if one.topic is Topic.QUOTA}
        for need in needs:
            name = need.capability
            if name in troubled or name in but or not all(_steady(e, name) for e in need.evidence):
                self._restless.add(name)
                continue
            said = [one.standing for one in need.evidence]
            ends = [end for it in said for end in (it.deadline, it.credential_expires) if end]
            if ends and name not in self._ending:
                self._ending.add(name)
                heappush(self._ends, (micros(min(ends)), name))
            self._restless.discard(name)


def _steady(evidence: Evidence, name: str) -> bool:
    """Other needs draw on a wildcard's or a pool's quota, other callers on everyone's, and leases
    on an operator's."""
    standing = evidence.standing
    shared = evidence.capability != name or standing.pool or quotas.is_imposed(evidence)
    pooled = standing.rationed and (shared or evidence.caller == EVERY)
    return standing.granted and not standing.withdrawing and not pooled
