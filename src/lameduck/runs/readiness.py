"""Which stopped runs can go on again. Each is judged by itself, as entering it now would be."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import json

from lameduck.capabilities.access import Access, Known, View
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.policy import Policy, Spans
from lameduck.core.receipts import Kind, run_chain
from lameduck.core.run_states import CLOSED, RunState
from lameduck.core.standing import EVERY
from lameduck.core.steps import UNSETTLED
from lameduck.core.times import SECOND, Span, span
from lameduck.core.verdict import Need, Topic, Verdict
from lameduck.effects.flow import Clock, Flow, sleep_until, transact
from lameduck.errors import Refused
from lameduck.runs import recovery
from lameduck.runs.carrying_on import successors
from lameduck.runs.plan import Plan, Portion
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors
from lameduck.store.jobs import history
from lameduck.store.runs import RunRow
from lameduck.store.store import Store

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_FIRST_PAUSE, _LONGEST_PAUSE = SECOND // 20, SECOND


class _Onlooker(Access):
    """A caller's access as an operator sees it: the limits that it once declared still bind."""

    def applies(self, evidence: Evidence) -> bool:
        return True


class _Supposed(View):
    """The standings that were just read, with one in place of what its source says now."""

    def __init__(self, view: View, supposed: Evidence) -> None:
        replaced = (supposed.capability, supposed.caller, supposed.standing.source)
        stored = (one for some in view.by_name.values() for one in some)
        kept = [it for it in stored if (it.capability, it.caller, it.standing.source) != replaced]
        super().__init__(view.revision, [*kept, supposed], view.streaks)

    def of(self, capability: str) -> Known:
        return super().of(capability)._replace(changing=[])


def stopped_by(tx: Tx, store: Store, clock: Clock, end: Evidence, ids: list[str]) -> list[str]:
    """Those of these runs whose work would not fit before an end that is not yet stored."""

    def would_stop(run: str) -> bool:
        row = recovery.find(tx, run)
        access = _Onlooker(store, row.caller, clock)
        access.last_view = _Supposed(access.view(tx), end)
        return any(
            one.code in successors.ENDS and end.capability in scopes(one.capability or EVERY)
            for one in judge(tx, access, row)[0].reasons
        )

    return [run for run in ids if would_stop(run)]


def on_record(
    tx: Tx, store: Store, clock: Clock, among: Collection[str] | None = None
) -> list[str]:
    """Every caller's runs that can go on, by what is stored. The longest stopped comes first."""
    rows = runs.stopped(tx, None) if among is None else [recovery.find(tx, run) for run in among]
    accesses = {caller: _Onlooker(store, caller, clock) for caller in {row.caller for row in rows}}
    return [row.id for row in rows if _fits(tx, accesses[row.caller], row)]


def ready(access: Access, loop: "AbstractEventLoop | None" = None) -> Flow[list[str]]:
    """One caller's runs that can go on, once its probes have looked."""

    def ask(tx: Tx) -> list[str]:
        return [row.id for row in runs.stopped(tx, access.caller) if _fits(tx, access, row)]

    yield from look_for(access, None, loop, first=True)
    return (yield from transact(access.store, Mode.READ, ask))


def wait(
    access: Access, run: str, timeout: Span | None, loop: "AbstractEventLoop | None" = None
) -> Flow[bool]:
    """Until a run can be entered and go on, or ``timeout`` has passed."""

    def ask(tx: Tx) -> bool:
        row = recovery.find(tx, run, access.caller)
        if row.state in CLOSED:
            raise Refused(Code.RUN_CLOSED, f"Run {run!r} was {row.state}, so it cannot go on here.")
        return row.state == RunState.FINISHED or _fits(tx, access, row)

    checks.name(run, "a run's id")
    clock, pause = access.clock, _FIRST_PAUSE
    give_up = math.inf if timeout is None else clock.now() + span(timeout, "timeout")
    while True:
        yield from look_for(access, run, loop, first=pause == _FIRST_PAUSE)
        if (yield from transact(access.store, Mode.READ, ask)):
            return True
        if clock.now() >= give_up:
            return False
        yield from sleep_until(clock, int(min(clock.now() + pause, give_up)))
        pause = min(2 * pause, _LONGEST_PAUSE)


def look_for(
    access: Access, run: str | None, loop: "AbstractEventLoop | None", *, first: bool = True
) -> Flow[None]:
    """Have the probes look at what one run needs, or all that are stopped."""

    def needed(tx: Tx) -> set[str]:
        ids = [run] if run else [row.id for row in runs.stopped(tx, access.caller)]
        names = {need.capability for one in ids for need in runs.needs(tx, one)}
        return names.union(*(_refused(tx, one) for one in ids))

    names = (yield from transact(access.store, Mode.READ, needed)) if access.probes.watches else ()
    yield from look(access, names, loop, first=first)


def look(
    access: Access, names: Collection[str], loop: "AbstractEventLoop | None", *, first: bool = True
) -> Flow[None]:
    if access.unstored_limits:
        yield from access.store_limits()
    if access.probes.watches:
        now, watches = access.clock.now(), access.probes.among(names)
        due = [w for w in watches if w.older_than(w.max_age if first else w.every, now)]
        yield from access.probes.look(due, loop)


def _fits(tx: Tx, access: Access, row: RunRow) -> bool:
    chain, now = run_chain(row.id), access.clock.now()
    if tx.alive(row.owner) or row.code == Code.PAUSED:
        return False
    unsettled = (step for state in UNSETTLED for step in steps.in_state(tx, chain, state))
    # A time to retry says that the tool's verify will know by then.
    verifiable = row.code == Code.OUTCOME_UNKNOWN and (row.retry_at or math.inf) <= now
    # An idempotent step is repeated, unless the program went on from its error.
    held = (s for s in unsettled if s.effect == "write" or step_errors.of_step(tx, chain, s.key))
    if not verifiable and any(held):
        return False
    if (row.retry_at or 0) > now and (row.code == Code.UNAVAILABLE or waits_for_time(tx, row.id)):
        return False
    return not judge(tx, access, row)[0].stops


def waits_for_time(tx: Tx, run: str) -> bool:
    """No standing parked it, so no change in one can show that it would get further."""
    handoff = runs.handoff(tx, run)
    return handoff is not None and all(one.topic is Topic.RUN for one in handoff.findings)


def judge(tx: Tx, access: Access, row: RunRow) -> tuple[Verdict, list[Need]]:
    """The verdict on what is left of a stopped run, once it has made the moves that it can."""
    chain, now = run_chain(row.id), access.clock.now()
    plan, needs = Plan(access, row.id, _policy(tx, chain)), runs.needs(tx, row.id)
    plan.totals = {need.capability: need.total for need in needs if need.total is not None}
    plan.depends = {need.capability for need in needs if need.depends}
    plan.spent, plan.timing.entered = steps.tally(tx, chain)[1], now
    refused = _refused(tx, row.id) if row.state == RunState.PARKED else {}
    gate, moved = plan.gate(tx, now), history.successions(tx, row.id)
    while True:
        plan.totals = successors.moved_needs(plan, plan.totals, moved)
        portion = Portion(whole=not plan.policy.partial, extra=successors.renamed(refused, moved))
        verdict, asked = plan.ask(gate, portion)
        further = successors.possible(gate, row.id, verdict, moved) if verdict.stops else {}
        if not further:
            return verdict, asked
        moved |= further


def _refused(tx: Tx, run: str) -> dict[str, int]:
    """The calls that did not fit. They need not have been among the run's declared needs."""
    handoff = runs.handoff(tx, run)
    reasons = Verdict.of(list(handoff.findings)).reasons if handoff else []
    return {one.capability: one.calls or 1 for one in reasons if one.capability}


def _policy(tx: Tx, chain: str) -> Policy:
    """The one that the run was last judged by."""
    for body in receipts.latest(tx, chain, Kind.FOOTPRINT):
        if held := json.decode(body)["facts"].get("policy"):
            bounds = {name: bound / SECOND for name, bound in held.pop("per_step").items()}
            spans = {
                name: held[name] and held[name] / SECOND for name in held.keys() & Spans._fields
            }
            return Policy(**held | spans, per_step=bounds.get("*", bounds))
    return Policy()
