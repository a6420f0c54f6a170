"""A run's plan: what it has left to do, and whether that fits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType

from msgspec import Struct

from lameduck import telemetry
from lameduck.capabilities import model_ends
from lameduck.capabilities.access import Access, View
from lameduck.capabilities.gate import Gate, pools
from lameduck.core.assess import without_findings
from lameduck.core.codes import Code
from lameduck.core.estimate import DEFAULT_STEP, Estimate, Work
from lameduck.core.policy import Policy
from lameduck.core.verdict import Action, Need, Verdict
from lameduck.effects.flow import assign, include
from lameduck.runs.shortlist import FEW, Shortlist
from lameduck.runs.workload import Workload, in_use
from lameduck.store import demand, runs
from lameduck.store.database import Tx

_NONE: Mapping[str, int] = MappingProxyType({})
_UNPLANNED = Policy(margin=0, per_step="1ms")


class Portion(Struct):
    """Which part of a run's work has to fit."""

    calling: str | None = None
    """The capability that is about to be called."""
    writes: bool = True
    whole: bool = True
    """All that the run has left."""
    extra: Mapping[str, int] = _NONE
    """At least these calls: what a group has left."""
    undo: Mapping[str, int] = _NONE
    admitted: bool = False
    """The work is half done, so it goes before other runs' needs."""
    undoing: bool = False
    """It is tried for as long as the capability lasts, with no estimate and no margin."""
    unplanned: bool = False
    """It is no part of the plan, and works right up to a deadline."""
    refused: bool = False
    """The call has just been refused, so it is not let through or waited for again."""
    leased: Collection[str] = ()
    """The provider has promised these."""
    promised: bool = False
    """This store has promised the call."""
    grouped: bool = False
    handed_off: bool = False
    added: Collection[str] = ()
    """Only these needs are new since the whole run was judged."""


class Timing(Struct):
    """When the run was entered, and when its last step and its last planned step ended."""

    entered: int = 0
    last_step: int = 0
    last_planned_step: int = 0


class Plan:
    """The calls that a run expects to make, per capability, and how far it has come."""

    def __init__(self, access: Access, run: str, policy: Policy) -> None:
        self.access, self.run, self.policy = access, run, policy
        self.totals: dict[str, int] = {}
        """Replaced, never changed in place."""
        self.spent: Counter[str] = Counter()
        """Steps that need not be made again, from any entry."""
        self.passed: Counter[str] = Counter()
        """Steps that this entry has made or replayed."""
        self.in_flight: Counter[str] = Counter()
        self.skipped: set[str] = set()
        """Keys that failed and count as spent, since the program may well go on without them."""
        self.depends: set[str] = set()
        """The capabilities that the run was admitted to, before any cutoff."""
        self.reserved: dict[str, int] = {}
        self.timing = Timing()
        self._shortlist: Shortlist | None = None
        self._workload = Workload()
        self._limited: tuple[View, dict[str, int], frozenset[str]] | None = None

    def left(self, capability: str) -> int:
        left = self.totals.get(capability, 0) - self.spent.get(capability, 0)
        return left if left > 0 else 0

    def made_inside_a_step(self, capability: str) -> None:
        """A client's call that is no step itself is one of the run's needs all the same."""
        if self.left(capability):
            self.totals = self.totals | {capability: self.totals[capability] - 1}

    def gate(self, tx: Tx, now: int, revision: str | None = None) -> Gate:
        access = self.access
        return Gate(tx, access.caller, now, access.applies, access.view(tx, revision), access)

    def ask(self, gate: Gate, portion: Portion) -> tuple[Verdict, list[Need]]:
        """The verdict, and the needs that it looked at."""
        view = gate.view
        assert view is not None
        others, name = self._others(view, portion), portion.calling
        has_more = others or portion.extra or portion.undo or portion.grouped or portion.promised
        if not has_more and name in self.depends and gate.is_clear(name, self._policy_for(portion)):
            return without_findings(name), []
        if len(others) <= FEW or others is self.totals:
            return self.judge(gate, portion, others)
        shortlist = self._shortlist
        if shortlist is None or not shortlist.holds(view, gate.now):
            shortlist = self._shortlist = Shortlist(view, gate.now)
        shortlist.asked = None
        chosen = shortlist.choose(gate.tx, gate.caller, others, self)
        verdict, needs = self.judge(gate, portion, chosen)
        if verdict.stops or any(one.code == Code.HANDOFF_REQUIRED for one in verdict.findings):
            return self.judge(gate, portion, others)  # One problem never hides another.
        if not (portion.admitted or portion.leased or portion.promised):
            shortlist.asked = needs
        return verdict, needs

    def judge(
        self, gate: Gate, portion: Portion, others: Collection[str]
    ) -> tuple[Verdict, list[Need]]:
        """`ask`, about the capabilities that ``portion`` names and ``others``."""
        needs = [
            gate.load(
                name,
                self.left_of(portion, name),
                undo=portion.undo.get(name, 0),
                in_flight=self.in_flight.get(name, 0),
                depends=portion.undoing or name in self.depends,
                leased=name in portion.leased,
                promised=portion.promised and name == portion.calling,
                refused=portion.refused,
                grouped=portion.grouped,
            )
            for name in _names(portion, others)
        ]
        verdict = gate.judge(
            needs,
            self._policy_for(portion),
            lambda: self.duration(gate.tx, portion, gate.now),
            run=self.run,
            reservations=not portion.admitted,
            calling=portion.calling,
            writes=portion.writes,
            handed_off=portion.handed_off,
        )
        return verdict, needs

    def _policy_for(self, portion: Portion) -> Policy:
        policy = _UNPLANNED if portion.unplanned else self.policy
        if portion.undoing:
            policy = replace(policy, margin=0)
        return replace(policy, max_wait=0) if portion.refused else policy

    def _others(self, view: View, portion: Portion) -> Collection[str]:
        """The run's needs that count besides the ones that the portion names."""
        if not portion.whole or not self.totals:
            return ()
        first = not portion.calling and not portion.added
        if first or self.policy.require_monitoring or self.access.probes.failing:
            return self.totals
        return self._limited_by(view)

    def _limited_by(self, view: View) -> frozenset[str]:
        """The needs that a standing limits. The others cannot change a verdict."""
        known, totals = self._limited, self.totals
        if known and known[0] is view and (known[1] is totals or known[1].keys() == totals.keys()):
            names = known[2]
        else:
            names = frozenset(name for name in totals if view.of(name).evidence)
        self._limited = (view, totals, names)
        return names

    def left_of(self, portion: Portion, name: str) -> int:
        planned = self.left(name) if portion.whole else 0
        return max(planned, portion.extra.get(name, 0), int(name == portion.calling))

    def work(self, portion: Portion) -> dict[str, int]:
        """The calls that are yet to be made, with their undo."""
        calls = {name: self.left(name) for name in self.totals} if portion.whole else {}
        for name in _named_by(portion):
            calls[name] = self.left_of(portion, name) + portion.undo.get(name, 0)
        return calls

    def duration(self, tx: Tx, portion: Portion, now: int) -> Estimate:
        if portion.undoing:
            return Estimate(0, "undo")
        policy = _UNPLANNED if portion.unplanned else self.policy
        bound = policy.spans.duration
        planned = sum(self.totals.values()) if bound else 0
        if bound and not planned:
            rest = bound - (now - self.timing.entered)
            return Estimate(max(rest, min(bound, DEFAULT_STEP)), "declared")
        named = {*_named_by(portion), *in_use(self.in_flight)}

        def update(work: Work, names: Iterable[str]) -> None:
            for name in names:
                calls = self.left_of(portion, name) + portion.undo.get(name, 0)
                calls += max(self.in_flight.get(name, 0), 0)
                work.set(name, calls, self.access.history(tx, name).pace if calls else None)

        if portion.whole and len(self.totals) > FEW:
            counts = (self.totals, dict(self.spent), dict(self.access.timed))
            with self._workload.kept(policy, counts, named) as (work, changed):
                update(work, changed)
                return work.estimate(planned)
        work = Work(policy)
        update(work, named.union(self.totals if portion.whole else ()))
        return work.estimate(planned)

    def is_new(self, needs: list[Need]) -> bool:
        """Whether `book` or the gate's charge has anything to store."""
        for need in needs:
            if need.capability not in self.depends or any(one.volatile for one in need.evidence):
                return True
        return False

    def depend_on(self, tx: Tx, capability: str) -> None:
        """Note that the run was admitted to a capability, so that a cutoff spares it."""
        include(tx, self.depends, capability)
        runs.depend(tx, self.run, capability)
        model_ends.note_use(tx, capability, self.access.caller)

    def book(
        self,
        tx: Tx,
        verdict: Verdict,
        needs: list[Need],
        owner: str | None,
        owed: Mapping[str, int] = _NONE,
        *,
        observe: bool = False,
    ) -> None:
        """Reserve quota, for ``owner`` if any, for admitted work and the undo that is ``owed``.

        A stopped run holds none. One that only observes is never stopped, and reserves nothing.
        """
        telemetry.judged(tx, self.run, verdict)
        if verdict.action is not Action.PROCEED and verdict.stops:
            if owner and self.reserved:
                self.unreserve(tx)
            if not observe:
                return
        for need in needs:
            if need.capability not in self.depends:
                self.depend_on(tx, need.capability)
        if self._shortlist and self._shortlist.asked is needs:
            self._shortlist.settle(tx, verdict, needs, owed)
        if observe or not owner or not needs:
            return
        changed = {}
        for (name, _), members in pools(needs).items():
            under = [need.capability for need in members]
            planned = 0 if self.policy.partial else sum(map(self.left, under))
            calls = planned + sum(owed.get(capability, 0) for capability in under)
            if calls != self.reserved.get(name, 0):
                demand.reserve(tx, name, self.run, self.access.caller, owner, calls)
                changed[name] = calls
        if changed:
            assign(tx, self, reserved=self.reserved | changed)

    def unreserve(self, tx: Tx) -> None:
        demand.unreserve(tx, self.run)
        assign(tx, self, reserved={})


def _named_by(portion: Portion) -> set[str]:
    return {*portion.extra, *portion.undo, *filter(None, [portion.calling])}


def _names(portion: Portion, others: Collection[str]) -> list[str]:
    names = [portion.calling] if portion.calling else [*portion.added]
    if len(names) == 1 and not others and not portion.extra and not portion.undo:
        return names
    return sorted({*names, *others, *portion.extra, *portion.undo})
