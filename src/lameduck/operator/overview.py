"""Capabilities as an operator sees them, and what in the whole store needs attention."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from itertools import chain

from msgspec import Struct

from lameduck.capabilities import imposing, model_ends, quotas, reviews
from lameduck.capabilities.reviews import Review
from lameduck.core import quota
from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE, draft_chain
from lameduck.core.drafts.draft import Status as DraftStatus
from lameduck.core.drafts.reports import ContractStatus
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.standing import EVERY, LISTING
from lameduck.core.steps import Step
from lameduck.core.times import DAY, micros, moment
from lameduck.drafts.reporting import statuses
from lameduck.errors import Refused
from lameduck.jobs import attention
from lameduck.operator import run_views
from lameduck.operator.run_views import KILLED, Page, RunView, StepView
from lameduck.runs.proxied import lifetime
from lameduck.store import changes, contracts, drafts, relay, reports, standings, steps
from lameduck.store.database import Tx

MOST_COUNTED = 10_000
"""Counting runs stops here, so that a status costs the same in a store of any age."""
NEAR = 14 * DAY
"""A deadline within this span needs attention."""
_MOST_SUGGESTED_FROM = 5000

CONDITIONS = ("lost", "retired", "closed", "ending", "rationed", "fine")
"""From the gravest. ``closed`` is to new work, and ``ending`` has an end that is yet to come."""


class StandingView(Struct, frozen=True):
    """What one source says of one capability, for one caller or for ``*``."""

    capability: str
    caller: str
    source: str
    condition: str
    code: str | None
    reason: str | None
    cutoff: datetime | None
    deadline: datetime | None
    """The earlier of the capability's own and its credential's."""
    successor: str | None
    available: int | None
    """Calls that the quota allows now. None for one that each caller has apart."""
    limit: int | None
    per: float | None
    retry_at: datetime | None
    observed_at: datetime | None
    lifted_by: list[str] = []
    """The actions that would lift some of it: ``restore`` and ``cancel_retirement``."""


class CapabilityView(Struct, frozen=True):
    name: str
    standings: list[StandingView]
    """The gravest first, with those of wildcards that cover it."""


class Status(Struct, frozen=True, kw_only=True):
    store: str
    runs: dict[str, int] = {}
    """How many are in each state, counted up to ``counted_up_to``."""
    counted_up_to: int = MOST_COUNTED
    needs_you: bool = False
    """There is an alert, an unknown write, a stopped run, a loss, a change or a near deadline."""
    unknown_count: int = 0
    """All unknown writes, counted up to ``counted_up_to``."""
    unknown: list[StepView] = []
    """Writes that may or may not have happened. For a completion, ``run`` is the draft's id."""
    stopped: list[RunView] = []
    """The latest runs that are killed, parked or failed."""
    capabilities: list[StandingView] = []
    """The standings that limit something, the gravest first."""
    changes: list[Review] = []
    """How servers' tools have changed, until a person acknowledges it."""
    contracts: list[ContractStatus] = []
    """Every contract, with its counts."""
    more: list[str] = []
    """Which of the first four lists were cut short."""


def standing_view(evidence: Evidence, now: int) -> StandingView:
    standing, supply = evidence.standing, quota.supply(evidence, now)
    deadline = min(filter(None, (standing.deadline, standing.credential_expires)), default=None)
    code = standing.lost
    if code == Code.RATE_LIMITED and (evidence.retry or 0) <= now:
        code = None
    if code:
        condition = "lost"
    elif deadline and micros(deadline) <= now:
        own = deadline == standing.deadline
        code = standing.loss or Code.TOOL_RETIRED if own else Code.CREDENTIAL_EXPIRED
        condition = "retired" if code == Code.TOOL_RETIRED else "lost"
    elif standing.withdrawing or (standing.cutoff and micros(standing.cutoff) <= now):
        condition, code = "closed", Code.DEPRECATED
    else:
        condition = "ending" if standing.ending else "rationed" if supply else "fine"
    retry_at = moment(evidence.retry) if evidence.retry else standing.retry_at
    lifts = {
        "restore": imposing.can_restore(standing, now),
        "cancel_retirement": imposing.can_cancel(standing),
    }
    available = supply.available if supply and standing.source != quotas.EACH else None
    return StandingView(
        *(evidence.capability, evidence.caller, str(standing.source), condition, code),
        *(standing.reason, standing.cutoff, deadline, standing.successor),
        *(available, standing.limit, standing.per),
        *(retry_at, standing.observed_at),
        lifted_by=[action for action, applies in lifts.items() if applies],
    )


def _gravity(view: StandingView) -> tuple[int, float, str]:
    ends = view.deadline.timestamp() if view.deadline else float("inf")
    return CONDITIONS.index(view.condition), ends, view.capability


def capability(tx: Tx, name: str, now: int) -> CapabilityView:
    found = (one for scope in scopes(name) for one in standings.of_capability(tx, scope))
    return CapabilityView(name, sorted((standing_view(one, now) for one in found), key=_gravity))


def page_of_capabilities(tx: Tx, limit: int, after: str | None, now: int) -> Page[CapabilityView]:
    names = reports.names(tx, after or "", limit + 1)
    more = names[limit - 1] if len(names) > limit else None
    return Page([capability(tx, name, now) for name in names[:limit]], more)


def limits(tx: Tx, now: int) -> list[StandingView]:
    """Every standing that limits something, the gravest first."""
    known = chain(reports.evidence(tx), model_ends.of_used_models(tx))
    views = (standing_view(one, now) for one in known if one.standing.limits)
    return sorted((view for view in views if view.condition != "fine"), key=_gravity)


def status(tx: Tx, limit: int, now: int) -> Status:
    alive = cache(tx.alive)
    # A proxy's run is marked as finished only when a proxy next starts.
    over = [row for row in relay.open_runs(tx, MOST_COUNTED) if lifetime.is_over(tx, row, now)]
    ids = {row.id for row in over}
    running = [
        row for row in reports.runs_in(tx, RunState.RUNNING, MOST_COUNTED) if row.id not in ids
    ]
    counts = Counter(run_views.state_of(row, alive) for row in running)
    for state in RunState:
        if state != RunState.RUNNING:
            counts[state.value] = reports.count_runs(tx, state, MOST_COUNTED)
    counts[RunState.PARKED.value] -= sum(row.state == RunState.PARKED for row in over)
    counts[RunState.FINISHED.value] += len(over)
    stopped = run_views.latest(tx, (KILLED, RunState.PARKED, RunState.FAILED), limit + 1 + len(ids))
    stopped = [row for row in stopped if row.id not in ids]
    unknown = reports.unknown_writes(tx, limit + 1, now)
    dead = [row for row in running if not alive(row.owner)]
    unlisted = reports.count_unknown_writes(tx, MOST_COUNTED, now) - len(unknown)
    for row in dead + [row for row in stopped if row.owner and row.state != RunState.RUNNING]:
        if len(unknown) < MOST_COUNTED:
            lost = run_views.abandoned(tx, run_chain(row.id))
            unknown += [step for step in lost if step.effect == "write"]
    served = statuses(tx, now)
    unknown += (step for one in served if one.counts.unknown for step in _completions(tx, one.name))
    removed, changed = changes.acknowledged_removals(tx), changes.unacknowledged(tx)
    limited = [
        view
        for view in limits(tx, now)
        if not (view.source == LISTING and view.capability in removed)
    ]
    sizes = {"unknown": len(unknown), "stopped": len(stopped), "capabilities": len(limited)}
    sizes["changes"] = len(changed)
    return Status(
        store=tx.database.name,
        needs_you=bool(unknown or stopped) or _needs_a_person(tx, limited, served, now),
        unknown_count=min(len(unknown) + unlisted, MOST_COUNTED),
        runs={state: counts[state] for state in run_views.STATES if counts[state]},
        unknown=[run_views.step_view(tx, step) for step in unknown[:limit]],
        stopped=run_views.run_views(tx, stopped[:limit]),
        capabilities=limited[:limit],
        changes=[reviews.review(tx, seen) for seen in changed[:limit]],
        contracts=served,
        more=[name for name, size in sizes.items() if size > limit],
    )


def _needs_a_person(
    tx: Tx, limited: list[StandingView], served: list[ContractStatus], now: int
) -> bool:
    ends = [one.deadline for one in limited if one.condition in ("closed", "ending")]
    ends += [one.deadline for one in served if not one.state.over]
    return (
        any(one.condition == "lost" for one in limited)
        or any(end and micros(end) - now < NEAR for end in ends)
        or bool(attention.needed(tx, None, now).alerts)
    )


def _completions(tx: Tx, contract: str) -> Iterator[Step]:
    for draft, state in drafts.completing(tx, contract).items():
        if state is DraftStatus.UNKNOWN and (step := steps.get(tx, draft_chain(draft), COMPLETE)):
            yield step


def check_seen(tx: Tx, name: str, advice: str = "") -> None:
    """Refuse a name that the store has never met, as a likely typo."""
    if not reports.is_seen(tx, name) and not contracts.get(tx, name):
        message = f"{tx.database.name} has never seen {name!r}.{suggestion(tx, name)} {advice}"
        raise Refused(Code.NOT_FOUND, message.strip())


def suggestion(tx: Tx, name: str, besides: str = EVERY) -> str:
    """A sentence that names what was probably meant, or nothing."""
    from difflib import get_close_matches

    known = reports.names(tx, "", _MOST_SUGGESTED_FROM)
    known += (terms.name for terms in contracts.every(tx))
    known = sorted({scope for one in known for scope in scopes(one)} - {EVERY, besides})
    close = [one for one in known if name in (one.rpartition("/")[2], one.removesuffix("/*"))]
    folded = {one.casefold(): one for one in known}
    close = close or [folded[one] for one in get_close_matches(name.casefold(), folded, 1)]
    return f" Did you mean {close[0]!r}?" if close else ""
