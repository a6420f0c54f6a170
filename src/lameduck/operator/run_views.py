"""Runs, steps and receipts as an operator sees them. Nothing is written, and no secret is shown."""

from collections.abc import Callable, Collection
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec import Struct

from lameduck.core import receipts as chains
from lameduck.core.codes import Code
from lameduck.core.handoff import BY_THE_MODEL, ENTER_AGAIN, Handoff
from lameduck.core.masks import MASK, secrecy
from lameduck.core.receipts import run_chain
from lameduck.core.relatives import family_of
from lameduck.core.run_states import RunState
from lameduck.core.steps import UNDO, State, Step
from lameduck.core.times import moment
from lameduck.errors import Refused
from lameduck.runs.recovery import find
from lameduck.store import audit, receipts, reports, runs, steps
from lameduck.store.database import Tx
from lameduck.store.jobs import history, jobs
from lameduck.store.reports import ANY_RUN, RunFilter
from lameduck.store.runs import RunRow
from lameduck.store.steps import Part
from lameduck.store.values import codec

T = TypeVar("T")

KILLED = "killed"
"""How a run is shown that is stored as running, and whose owner has died."""
STATES = (KILLED, *(state.value for state in RunState))
UNFINISHED = (KILLED, RunState.RUNNING.value, RunState.PARKED.value, RunState.FAILED.value)
STOPPED = (KILLED, RunState.PARKED.value, RunState.FAILED.value)
LISTED_BYTES = 16_384
"""A list of steps leaves out an argument list or a result that is larger."""
MOST_UNKNOWN = 200


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    next: str | None = None
    """Pass it as ``after`` to get the next page. None on the last."""


class RunView(Struct, frozen=True):
    id: str
    caller: str
    state: str
    code: str | None
    retry_at: datetime | None
    started: datetime
    updated: datetime
    counts: dict[str, int]
    """How many steps are in each state."""
    left: dict[str, int] | None
    """Calls per capability. None if the run declared no needs."""


class StepView(Struct, frozen=True):
    run: str
    key: str
    state: str
    capability: str
    tool: str
    effect: str
    attempt: int
    group: str | None
    started: datetime
    ended: datetime | None
    error: str | None
    arguments: Any
    result: Any
    omitted: dict[str, int]
    """The size in bytes of the arguments or the result, where a list leaves them out."""
    send: int = 0
    """Another number each time that it is sent. Pass it to `Operator.resolve` as ``seen``."""


class RunDetail(RunView, frozen=True):
    needs: dict[str, int | None]
    """The whole run's calls per capability. None for one that it used without declaring it."""
    unknown: list[StepView]
    half_done_groups: list[str]
    saved: dict[str, Any]
    handoff: Handoff | None
    """While the run is parked or transferred."""
    proxied: bool
    """A proxy began it."""
    error: str | None = None
    """What its program raised, if that ended its last entry."""
    job: str | None = None
    """The job whose run it is, until it has finished."""
    problem: str | None = None
    """Why that job needs a person."""
    outdated: bool = False
    """Its process died after it had parked, so its handoff may lack what came after."""

    @property
    def way_on(self) -> str:
        """How it is resumed."""
        if self.job:
            return "run lameduck resume on its application" + (
                ", with --run" if self.problem else ""
            )
        return BY_THE_MODEL if self.proxied else ENTER_AGAIN

    def once_resolved(self, *, happened: bool) -> str:
        """What follows from saying whether one of its writes happened."""
        if self.proxied and happened:
            return "The next identical call is told that it worked, and is not sent."
        if self.proxied:
            return "The next identical call is sent."
        if happened:
            return "Entering the run again replays its result."
        return "Entering the run again makes the call again."


class ReceiptView(Struct, frozen=True):
    seq: int
    kind: str
    at: datetime | None
    """None, with no facts, if the stored bytes are no longer a receipt."""
    digest: str
    previous: str | None
    signature: str | None
    facts: dict[str, Any]


def state_of(row: RunRow, alive: Callable[[str | None], bool]) -> str:
    return KILLED if row.state == RunState.RUNNING and not alive(row.owner) else row.state


def latest(
    tx: Tx,
    states: Collection[str],
    limit: int,
    before: reports.Place | None = None,
    only: RunFilter = ANY_RUN,
) -> list[RunRow]:
    alive = cache(tx.alive)
    found: list[RunRow] = []
    for stored in {RunState.RUNNING if state == KILLED else state for state in states}:
        place, wanted = before, len(found) + limit
        while len(found) < wanted:
            rows = reports.runs_in(tx, stored, limit, place, only=only)
            found += [row for row in rows if state_of(row, alive) in states]
            if len(rows) < limit:
                break
            place = (rows[-1].updated, rows[-1].id)
    return sorted(found, key=lambda row: (row.updated, row.id), reverse=True)[:limit]


def page_of_runs(
    tx: Tx,
    states: Collection[str],
    limit: int,
    after: str | None = None,
    caller: str | None = None,
    needing: str | None = None,
    *,
    search: str | None = None,
    code: str | None = None,
) -> Page[RunView]:
    if code:  # A finished run has none, and most runs are finished.
        states = set(states) - {RunState.FINISHED.value}
    only = RunFilter(caller=caller, needing=needing, search=search, code=code)
    return _page(tx, latest(tx, states, limit + 1, _place(after), only), limit)


def page_among(
    tx: Tx, ids: list[str], limit: int, after: str | None, caller: str | None
) -> Page[RunView]:
    """Of runs that are given in the order of their last update, the oldest first."""
    place, rows = _place(after) or (-1, ""), (find(tx, run) for run in ids)
    theirs = (row for row in rows if caller in (None, row.caller, family_of(row.caller)))
    later = (row for row in theirs if (row.updated, row.id) > place)
    return _page(tx, list(islice(later, limit + 1)), limit)


def _place(after: str | None) -> reports.Place | None:
    updated, _, run = (after or "").partition(":")
    return (_number(updated), run) if after else None


def _page(tx: Tx, rows: list[RunRow], limit: int) -> Page[RunView]:
    more = f"{rows[limit - 1].updated}:{rows[limit - 1].id}" if len(rows) > limit else None
    return Page(run_views(tx, rows[:limit]), more)


def run_views(tx: Tx, rows: list[RunRow]) -> list[RunView]:
    tallies = steps.tallies(tx, [run_chain(row.id) for row in rows])
    totals, alive = runs.totals(tx, [row.id for row in rows]), cache(tx.alive)
    return [
        _view(tx, row, state_of(row, alive), tallies[run_chain(row.id)], totals[row.id])
        for row in rows
    ]


def _view(tx: Tx, row: RunRow, state: str, tally: steps.Tally, totals: dict[str, int]) -> RunView:
    chain, (counts, spent) = run_chain(row.id), tally
    if counts[State.STARTED]:
        lost = sum(not step.key.startswith(UNDO) for step in abandoned(tx, chain))
        counts.update({State.STARTED.value: -lost, State.UNKNOWN.value: lost})
    left = {name: total - spent[name] for name, total in totals.items() if total > spent[name]}
    retry_at = None if row.retry_at is None else moment(row.retry_at)
    return RunView(
        *(row.id, row.caller, state, row.code, retry_at),
        *(moment(row.started), moment(row.updated), dict(+counts), left if totals else None),
    )


def abandoned(tx: Tx, chain: str) -> list[Step]:
    """Intents whose owner has died. They are unknown, though nobody has recorded that yet."""
    alive = cache(tx.alive)
    return [step for step in steps.in_state(tx, chain, State.STARTED) if not alive(step.owner)]


def run_detail(tx: Tx, run: str) -> RunDetail:
    row, chain = find(tx, run), run_chain(run)
    [view] = run_views(tx, [row])
    unknown = steps.in_state(tx, chain, State.UNKNOWN, MOST_UNKNOWN) + abandoned(tx, chain)
    stopped = row.state in (RunState.PARKED, RunState.TRANSFERRED)
    job = jobs.get(tx, run) if row.state in runs.UNFINISHED else None
    return RunDetail(
        **{field: getattr(view, field) for field in view.__struct_fields__},
        needs={need.capability: need.total for need in runs.needs(tx, run)},
        unknown=[step_view(tx, step) for step in unknown[:MOST_UNKNOWN]],
        half_done_groups=runs.open_groups(tx, run),
        saved={name: _shown(value, name) for name, _, value in runs.saved(tx, run)},
        handoff=runs.handoff(tx, run) if stopped else None,
        proxied=audit.is_relayed(tx, run),
        error=history.error(tx, run) if row.state != RunState.RUNNING else None,
        job=job.name if job else None,
        problem=f"It {job.problem}" if job and job.problem else None,
        outdated=is_outdated(tx, row),
    )


def is_outdated(tx: Tx, row: RunRow) -> bool:
    return row.state == RunState.PARKED and row.owner is not None and not tx.alive(row.owner)


def check_send(tx: Tx, chain: str, key: str, seen: int | None) -> None:
    tx.lock(chain)
    step = None if seen is None else steps.get(tx, chain, key)
    if step and step.seq != seen:
        raise Refused(
            Code.OUT_OF_DATE,
            f"Step {key!r} was settled and sent again since you looked, so nothing was recorded. "
            "Find out what became of this later call.",
        )


def page_of_steps(tx: Tx, run: str, limit: int, after: str | None) -> Page[StepView]:
    find(tx, run)
    found = reports.steps_before(tx, run_chain(run), _number(after or str(2**62)), limit + 1)
    more = str(found[limit - 1].seq) if len(found) > limit else None
    return Page([step_view(tx, step) for step in found[:limit]], more)


def one_step(tx: Tx, run: str, key: str) -> StepView:
    find(tx, run)
    step = steps.get(tx, run_chain(run), key)
    if step is None:
        raise Refused(Code.NOT_FOUND, f"Run {run!r} has no step {key!r}.")
    return step_view(tx, step, codec.MAX_BYTES)


def step_view(tx: Tx, step: Step, largest: int = LISTED_BYTES) -> StepView:
    omitted: dict[str, int] = {}

    def shown(part: Part, *names: str) -> Any:
        if (size := reports.payload_size(tx, step, part)) > largest:
            omitted[part] = size
            return None
        body = steps.payload(tx, step, part)
        return _shown(body, *names) if body else None

    lost = step.state == State.STARTED and not tx.alive(step.owner)
    arguments = shown("arguments")
    if step.key.startswith(UNDO) and (done := steps.get(tx, step.chain, step.key[len(UNDO) :])):
        undone = step_view(tx, done, largest)
        arguments = {"undoes": done.key, "arguments": undone.arguments, "result": undone.result}
    return StepView(
        run=step.chain.partition(":")[2],
        key=step.key,
        state=State.UNKNOWN.value if lost else step.state,
        capability=step.capability,
        tool=step.tool,
        effect=step.effect,
        attempt=step.attempt,
        group=step.group,
        started=moment(step.started),
        ended=None if step.ended is None else moment(step.ended),
        error=step.error,
        arguments=arguments,
        result=shown("result", step.key, step.tool),
        omitted=omitted,
        send=step.seq,
    )


def _shown(body: bytes, *names: str) -> Any:
    if any(map(secrecy, names)):
        return MASK
    try:
        return codec.shown(body)
    except (ValueError, KeyError, TypeError):
        return "[unreadable]"


def page_of_receipts(tx: Tx, chain: str, limit: int, after: str | None) -> Page[ReceiptView]:
    found = receipts.page(tx, chain, _number(after or "0"), limit + 1)
    more = str(found[limit - 1].seq) if len(found) > limit else None
    return Page([_receipt_view(stored) for stored in found[:limit]], more)


def _receipt_view(stored: receipts.Stored) -> ReceiptView:
    said = chains.read(stored.body)
    at, previous, facts = (moment(said.at), said.previous, said.facts) if said else (None, None, {})
    return ReceiptView(
        stored.seq, stored.kind, at, stored.digest, previous, stored.signature, facts
    )


def _number(cursor: str) -> int:
    if not (cursor.isdecimal() and len(cursor) < 20 and int(cursor) < 2**63):
        raise ValueError(f"{cursor!r:.80} is not the place of a page. Start from the first page.")
    return int(cursor)
