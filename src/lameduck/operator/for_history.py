"""The part of `Operator` that reads how runs and contracts came to be as they are."""

from itertools import pairwise

from lameduck.capabilities import providing, reviews
from lameduck.capabilities.providing import Leased
from lameduck.capabilities.reviews import Review
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.contracts import compare
from lameduck.core.times import Span, span
from lameduck.errors import Refused
from lameduck.operator import overview, reporting, stories, verifying
from lameduck.operator.for_contracts import ContractOperator
from lameduck.operator.for_runs import page_size
from lameduck.operator.overview import StandingView
from lameduck.operator.reporting import UsageReport
from lameduck.operator.stories import Difference, Story
from lameduck.operator.verifying import Verification
from lameduck.store import changes
from lameduck.store.changes import ContractChange
from lameduck.store.database import Mode, Tx


class HistoryOperator(ContractOperator):
    def story(self, run: str) -> Story:
        return self._store.transact(Mode.READ, stories.story, checks.name(run, "a run's id"))

    def report(self, *, since: Span = "7d") -> UsageReport:
        """What the proxies have done for each server within that span, to the hour."""
        start = self._clock.now() - span(since, "since")
        return self._store.transact(Mode.READ, reporting.report, start)

    def verify_chain(self, chain: str) -> Verification:
        return verifying.verify(self._store, [chain], (), None)

    def leased(self, name: str) -> Leased | None:
        """The open leases that a change to ``name`` would wait for."""
        return self._store.transact(Mode.READ, providing.awaited, name, None, self.now())

    def limits(self) -> list[StandingView]:
        """Every standing that limits something. A status lists only the gravest few."""
        return self._store.transact(Mode.READ, overview.limits, self._clock.now())

    def standings(self, name: str) -> list[StandingView]:
        """Also of a contract, which may have quotas and revocations for single callers."""
        found = self._store.transact(Mode.READ, overview.capability, name, self._clock.now())
        return found.standings

    def changes(self, capability: str | None = None, *, limit: int = 10) -> list[Difference]:
        """The changes that were seen in servers' lists of tools, the latest first."""

        def read(tx: Tx) -> list[Difference]:
            return [stories.of_listing(tx, seen) for seen in changes.latest(tx, capability, size)]

        size = page_size(limit)
        return self._store.transact(Mode.READ, read)

    def change(self, capability: str, old: str, new: str) -> Difference:
        def read(tx: Tx) -> Difference:
            if seen := changes.get(tx, capability, old, new):
                return stories.of_listing(tx, seen)
            raise Refused(Code.NOT_FOUND, f"No such change of {capability!r} is on record.")

        return self._store.transact(Mode.READ, read)

    def unacknowledged(self, name: str | None = None, *, limit: int = 100) -> list[Review]:
        """The changes that a person has yet to see: all, a server's or a tool's."""

        def read(tx: Tx) -> list[Review]:
            return [reviews.review(tx, seen) for seen in _unacknowledged(tx, name)[:size]]

        size = page_size(limit)
        return self._store.transact(Mode.READ, read)

    def acknowledge(self, name: str | None = None, *, new: str | None = None) -> list[Review]:
        """Say that a person has seen those changes, and return them. This frees no call.

        With ``new``, only the step to that contract, so that a later one is not missed.
        """

        def change(tx: Tx) -> list[Review]:
            if name is not None and not _unacknowledged(tx, name):
                overview.check_seen(tx, name if "/" in name else f"{name}/*")
            found = [one for one in _unacknowledged(tx, name) if new in (None, one.contract)]
            for seen in found:
                changes.acknowledge(tx, seen, self._clock.now())
            return [reviews.review(tx, seen) for seen in found]

        return self._store.transact(Mode.SYNCED, change)

    def versions(self, name: str) -> list[Difference]:
        """From a contract's predecessor to it, between its own revisions, and on to its successor.

        The successor is the one that was named, or else the next version.
        """
        known = self.contracts()
        pairs = [
            (old.name, new.name)
            for old, new in pairwise(known)
            if not old.successor and old.name.partition("@")[0] == new.name.partition("@")[0]
        ]
        names = {one.name for one in known}
        pairs += [(old.name, new) for old in known if (new := old.successor or "") in names]
        own = self.revisions(name)
        steps = [(name, name, before, after) for before, after in pairwise(own)]
        for old, new in pairs:
            if name in (old, new) and (was := self.revisions(old)) and (now := self.revisions(new)):
                steps.append((old, new, was[-1], now[-1]))
        found = [
            Difference(
                *(name, after.registered, old, new, before.schema, after.schema),
                compare({"inputSchema": before.schema}, {"inputSchema": after.schema}),
            )
            for old, new, before, after in steps
        ]
        return sorted(found, key=lambda one: one.at, reverse=True)


def _unacknowledged(tx: Tx, name: str | None) -> list[ContractChange]:
    found = changes.unacknowledged(tx)
    if name is None:
        return found
    server = checks.name(name, "the name").removesuffix("/*")
    return [one for one in found if server in (one.capability, one.capability.partition("/")[0])]
