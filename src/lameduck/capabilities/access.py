"""One caller's access to a store: what its runs share within a process."""

from collections import deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from lameduck import telemetry
from lameduck.capabilities import learning
from lameduck.capabilities.probes import Probes
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.estimate import MOST_SAMPLES, Pace
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.leases import Lessor
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import SECOND, Span, micros, span
from lameduck.effects.flow import Clock, Flow, assign, transact
from lameduck.store import standings, streaks
from lameduck.store.database import Mode, Tx
from lameduck.store.store import Store

_MOST_CACHED = 10_000


class Known(NamedTuple):
    """What a view holds on one capability."""

    evidence: list[Evidence]
    """Empty unless some of it limits the capability."""
    changing: list[str]
    """The names under which there is evidence that has to be read afresh."""
    observed_at: int | None


class View:
    """The caller's standings at one revision. Counts and retry times in it may be out of date."""

    def __init__(
        self, revision: str, evidence: list[Evidence], streaks: Collection[str] = ()
    ) -> None:
        self.revision = revision
        self.streaks = frozenset(streaks)
        """The subjects whose latest calls were refused."""
        self.by_name: dict[str, list[Evidence]] = {}
        for one in evidence:
            self.by_name.setdefault(one.capability, []).append(one)
        self.outage = (0, 0)
        """When the store last failed to give a newer view, and when it is worth asking again."""
        self._wide = any(name.endswith(EVERY) for name in self.by_name)
        self._cache: dict[str, Known] = {}

    def of(self, capability: str) -> Known:
        if capability not in self._cache:
            if len(self._cache) > _MOST_CACHED:
                self._cache.clear()
            names = scopes(capability) if self._wide else [capability]
            found = [one for name in names for one in self.by_name.get(name, ())]
            limited = any(one.standing.limits for one in found)
            observed = (one.standing.observed_at for one in found if one.standing.observed)
            self._cache[capability] = Known(
                found if limited else [],
                sorted({one.capability for one in found if one.volatile}),
                max(map(micros, filter(None, observed)), default=None),
            )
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
            assign(tx, self, _stored=self.answered or 0, _unstored=0)


class Access:
    """What one caller knows of its capabilities, and how it finds out more."""

    def __init__(self, store: Store, caller: str, clock: Clock) -> None:
        if checks.name(caller, "caller") == EVERY:
            raise ValueError(f"{EVERY!r} stands for every caller, so it cannot be one")
        self.store, self.caller, self.clock = store, caller, clock
        telemetry.watch(store)
        self.probes = Probes(store, caller, clock)
        self.lessors: dict[str, Lessor] = {}
        self.verifiers: dict[str, tuple[Callable[..., Any], int]] = {}
        """By the name of an agent's undeclared tool: its ``verify`` and ``lands_within``."""
        self.limits: dict[str, Standing] = {}
        self.unstored_limits: set[str] = set()
        self.testing: set[str] = set()
        """Lost capabilities to which a call has been let through and is under way."""
        self.stand_in: Callable[[Tool[..., Any]], Callable[..., Any]] | None = None
        """In a drill, gives what is called in place of a tool's function."""
        self.histories: dict[str, History] = {}
        self.timed: dict[str, int] = {}
        """By capability, a number that changes whenever a step is added to its history."""
        self.rules: tuple[Any, ...] = ()
        """The settings' `Rule`s, for reading what a step raises."""
        self.listed_at: int | None = None
        """When all of its capabilities were last seen at once, as a listing does."""
        self.last_view = View("", [])

    def limit(self, capability: str, calls: int, per: Span) -> None:
        checks.name(capability, "capability")
        window = span(per, "per", zero=False) / SECOND
        self.limits[capability] = Standing(limit=calls, per=window, source=Source.LIMIT)
        self.unstored_limits.add(capability)
        self.last_view = View("", [])

    def store_limits(self) -> Flow[None]:
        def record(tx: Tx) -> None:
            for name in names:
                learning.record(tx, self.caller, name, self.limits[name], self.clock.now())

        names = sorted(self.unstored_limits)
        yield from transact(self.store, Mode.WRITE, record)
        self.unstored_limits.difference_update(names)

    def view(self, tx: Tx, revision: str | None = None) -> View:
        """The standings as they are now. Pass their ``revision`` if it has been read already."""
        view, revision = self.last_view, revision or standings.revision(tx)
        if view.revision != revision:
            found = [one for one in standings.of_caller(tx, self.caller) if self.applies(one)]
            view = self.last_view = View(revision, found, streaks.subjects(tx, self.caller))
        return view

    def applies(self, evidence: Evidence) -> bool:
        """A declared limit binds those who declare it, so deleting the line lifts it."""
        return evidence.standing.source != Source.LIMIT or evidence.capability in self.limits

    def history(self, tx: Tx, capability: str) -> History:
        if capability not in self.histories:
            loaded = History(*standings.history(tx, capability, self.caller))
            self.histories.setdefault(capability, loaded)
        return self.histories[capability]
