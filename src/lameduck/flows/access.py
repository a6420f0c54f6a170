"""One caller's access to a store: what its runs share within a process."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lameduck import telemetry
from lameduck.core import checks
from lameduck.core.estimate import MOST_SAMPLES, Pace
from lameduck.core.evidence import MOST_SKEW, Evidence, scopes
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import SECOND, Span, span
from lameduck.flows.effects import Clock
from lameduck.store import standings
from lameduck.store.database import Tx
from lameduck.store.store import Store

if TYPE_CHECKING:
    from lameduck.flows.leasing import Lessor
    from lameduck.flows.probing import Watch
    from lameduck.flows.tools import Tool

_MOST_CACHED = 10_000


class View:
    """The caller's standings at one revision. Counts and retry times in it may be out of date."""

    def __init__(self, revision: str, evidence: list[Evidence]) -> None:
        self.revision = revision
        self.by_name: dict[str, list[Evidence]] = {}
        for one in evidence:
            self.by_name.setdefault(one.capability, []).append(one)
        self._wide = any(name.endswith(EVERY) for name in self.by_name)
        self._cache: dict[str, tuple[list[Evidence], list[str], bool]] = {}

    def of(self, capability: str) -> tuple[list[Evidence], list[str], bool]:
        """Its evidence; the names under which to read it afresh; whether any of it limits."""
        if capability not in self._cache:
            if len(self._cache) > _MOST_CACHED:
                self._cache.clear()
            names = scopes(capability) if self._wide else [capability]
            found = [one for name in names for one in self.by_name.get(name, ())]
            volatile = sorted({one.capability for one in found if one.volatile})
            limits = any(
                one.standing.ending or one.standing.rationed or not one.standing.granted
                for one in found
            )
            self._cache[capability] = (found, volatile, limits)
        return self._cache[capability]


class History:
    """When a capability last answered, and what its latest steps cost."""

    def __init__(self, answered: int | None, samples: list[int]) -> None:
        self.answered = answered
        self.samples = deque(samples, MOST_SAMPLES)
        self._stored = answered or 0
        self._unstored = 0
        self._pace: Pace | None = None
        self._unseen = 0

    def answered_by(self, now: int) -> int | None:
        """`answered`, unless a clock has put that in the future."""
        answered = self.answered
        return None if answered and answered > now + MOST_SKEW else answered

    def add(self, cost: int) -> None:
        self.samples.append(cost)
        self._unstored += 1
        self._unseen += 1
        # A few ordinary steps barely move the bound, but one slow step must at once.
        if self._pace and (cost > self._pace.slowest or 16 * self._unseen > self._pace.count):
            self._pace = None

    @property
    def pace(self) -> Pace:
        pace = self._pace
        if pace is None:
            pace = self._pace = Pace(list(self.samples))
            self._unseen = 0
        return pace

    def store(self, tx: Tx, capability: str, caller: str) -> None:
        aged = abs((self.answered or 0) - self._stored) > 10 * SECOND
        if aged or 32 * self._unstored > len(self.samples):
            standings.put_history(tx, capability, caller, self.answered, list(self.samples))
            before = {"_stored": self._stored, "_unstored": self._unstored}
            tx.on_rollback.append(lambda: vars(self).update(before))
            self._stored, self._unstored = self.answered or 0, 0


class Access:
    def __init__(self, store: Store, caller: str, clock: Clock) -> None:
        if checks.name(caller, "caller") == EVERY:
            raise ValueError(f"{EVERY!r} stands for every caller, so it cannot be one")
        self.store, self.caller, self.clock = store, caller, clock
        telemetry.watch(store)
        self.watches: dict[str, Watch] = {}
        self.lessors: dict[str, Lessor] = {}
        self.failing: dict[str, str] = {}
        """Why each watch that fails does."""
        self.limits: dict[str, Standing] = {}
        self.unstored_limits: set[str] = set()
        self.trials: set[str] = set()
        """Lost capabilities to which a call has been let through and is under way."""
        self.stand_in: Callable[[Tool[..., Any]], Callable[..., Any]] | None = None
        """In a drill, gives what is called in place of a tool's function."""
        self.histories: dict[str, History] = {}
        self.timed: dict[str, int] = {}
        """By capability, a number that changes whenever a step is added to its history."""
        self.last_view = View("", [])

    def limit(self, capability: str, calls: int, per: Span) -> None:
        checks.name(capability, "capability")
        window = span(per, "per", zero=False) / SECOND
        self.limits[capability] = Standing(limit=calls, per=window, source=Source.LIMIT)
        self.unstored_limits.add(capability)
        self.last_view = View("", [])

    def view(self, tx: Tx, revision: str) -> View:
        view = self.last_view
        if view.revision != revision:
            found = standings.of_caller(tx, self.caller)
            view = self.last_view = View(revision, [one for one in found if self.applies(one)])
        return view

    def applies(self, evidence: Evidence) -> bool:
        """A declared limit binds those who declare it, so deleting the line lifts it."""
        return evidence.standing.source != Source.LIMIT or evidence.capability in self.limits

    def history(self, tx: Tx, capability: str) -> History:
        if capability not in self.histories:
            loaded = History(*standings.history(tx, capability, self.caller))
            self.histories.setdefault(capability, loaded)
        return self.histories[capability]

    def watching(self, capability: str) -> "list[Watch]":
        if not self.watches:
            return []
        return [self.watches[name] for name in scopes(capability) if name in self.watches]
