"""Erasing finished work. What stays of a run is its id, closed, and one signed receipt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core import receipts as chains
from lameduck.core.codes import Code
from lameduck.core.receipts import Link, capability_chain, run_chain
from lameduck.core.run_states import RunState
from lameduck.core.times import moment
from lameduck.drafts import erasing
from lameduck.drafts.provider import Provider
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.operator import run_views, verifying
from lameduck.runs import recovery, states
from lameduck.runs.proxied import lifetime
from lameduck.store import audit, receipts, relay, reports, runs
from lameduck.store.database import Mode, Tx
from lameduck.store.runs import RunRow
from lameduck.store.store import Store

KEPT_OF_A_CAPABILITY = 100
"""Its latest receipts, which stay whatever their age."""
_AT_ONCE = 200
_ROWS_AT_ONCE = 50_000
_MOST_NAMED = 1000


@dataclass(frozen=True)
class Order:
    now: int
    before: int
    """Only what last changed no later than this."""
    dry_run: bool
    keep_receipts: bool
    transferred: bool

    @property
    def states(self) -> list[str]:
        more = [RunState.TRANSFERRED] if self.transferred else []
        return [RunState.FINISHED, RunState.ROLLED_BACK, RunState.DISCARDED, *more]


class Pruning(Struct, kw_only=True):
    store: str
    dry_run: bool
    runs: int = 0
    steps: int = 0
    receipts: int = 0
    drafts: int = 0
    """Those that were past their contract's ``retain``."""
    damaged: list[str] = []
    """Chains that fail verification. They are evidence, and are left as they are."""


class _Cut(Struct):
    """What is to go of one chain that has been verified up to ``last``."""

    chain: str
    last: Link
    receipts: int
    keep: int | None
    steps: int | None = None
    """None unless a run is erased."""


Plan = tuple[list[_Cut], list[str]]
"""The cuts, and the damaged chains."""


def prune(
    store: Store,
    only: list[str] | None,
    order: Order,
    progress: Callable[[Pruning], object] | None,
) -> Pruning:
    """Short transactions that verify, each followed by one that erases, so writers barely wait."""
    total = Pruning(store=store.name, dry_run=order.dry_run)
    if only is None:
        plans = _everything(store, order)
    else:
        plans = iter([store.transact(Mode.READ, _plan_named, only, order)])
    for cuts, damaged in plans:
        if not order.dry_run:
            done = (store.transact(Mode.SYNCED, _carry_out, few, order) for few in _portions(cuts))
            cuts = [cut for few in done for cut in few]
        total.runs += sum(cut.steps is not None for cut in cuts)
        total.steps += sum(cut.steps or 0 for cut in cuts)
        total.receipts += sum(cut.receipts for cut in cuts)
        total.damaged += damaged[: _MOST_NAMED - len(total.damaged)]
        if progress:
            progress(total)
    if only is None and order.dry_run:
        total.drafts = store.transact(Mode.READ, erasing.count_due, order.now)
    elif only is None:
        total.drafts = drive(erasing.prune(Provider(store, lambda: moment(order.now))))
    if not order.dry_run:
        store.transact(Mode.SYNCED, relay.sweep, order.now)
        store.erase()
    return total


def _portions(cuts: list[_Cut]) -> Iterator[list[_Cut]]:
    portion, rows = [], 0
    for cut in cuts:
        portion.append(cut)
        rows += cut.receipts + (cut.steps or 0)
        if rows >= _ROWS_AT_ONCE or cut is cuts[-1]:
            yield portion
            portion, rows = [], 0


def _everything(store: Store, order: Order) -> Iterator[Plan]:
    def old(state: str) -> Iterator[list[RunRow]]:
        place = (order.before + 1, "")
        while rows := store.transact(Mode.READ, reports.runs_in, state, _AT_ONCE, place):
            yield rows
            place = (rows[-1].updated, rows[-1].id)

    # First those that an earlier prune left with their receipts.
    for state in [
        *([] if order.keep_receipts else [RunState.PRUNED]),
        RunState.RUNNING,
        *order.states,
    ]:
        for rows in old(state):
            yield store.transact(Mode.READ, _plan_runs, [row.id for row in rows], order)
    after, args = "", (capability_chain(""), KEPT_OF_A_CAPABILITY)
    while not order.keep_receipts and (
        names := store.transact(Mode.READ, audit.long_chains, *args, after, _AT_ONCE)
    ):
        yield store.transact(Mode.READ, _plan_capabilities, names, order)
        after = names[-1]


def _killed_proxy(tx: Tx, row: RunRow, order: Order) -> bool:
    """Clients kill their servers at will, so such a run with no plan left has finished."""
    return (
        row.state == RunState.RUNNING
        and audit.is_relayed(tx, row.id)
        and audit.last_call(tx, row.id) <= order.before
        and not lifetime.has_work_left(tx, row.id)
    )


def _obstacle(tx: Tx, row: RunRow, order: Order) -> str | None:
    if row.state not in order.states and not _killed_proxy(tx, row, order):
        return f"is {run_views.state_of(row, tx.alive)}, not finished"
    if tx.alive(row.owner):
        return "has a live owner"
    # What was open in a transferred run went with it.
    if row.state != RunState.TRANSFERRED and audit.unsettled(tx, row.id):
        return "has a step whose outcome is unknown, or a half-done group"
    return None


def _plan_named(tx: Tx, ids: list[str], order: Order) -> Plan:
    for run in ids:
        row = recovery.find(tx, run)
        if row.state != RunState.PRUNED and (why := _obstacle(tx, row, order)):
            raise Refused(Code.RUN_BUSY, f"Run {run!r} {why}, so nothing was pruned.")
    return _plan_runs(tx, sorted(set(ids)), order)


def _plan_runs(tx: Tx, ids: list[str], order: Order) -> Plan:
    cuts, damaged = [], []
    keep = None if order.keep_receipts else 1
    for run in ids:
        row, chain = recovery.find(tx, run), run_chain(run)
        erased = row.state == RunState.PRUNED
        if erased:
            head = receipts.head(tx, chain)
            due = keep and head and head.seq > head.first
        else:
            due = not _obstacle(tx, row, order)
        if not due or row.updated > order.before:
            continue
        check = verifying.Check(chain).run(tx)
        if check.problems:
            damaged.append(chain)
        else:
            steps = None if erased else audit.count_steps(tx, run)
            cuts.append(
                _Cut(chain, check.last, check.receipts - erased if keep else 0, keep, steps)
            )
    return cuts, damaged


def _plan_capabilities(tx: Tx, names: list[str], order: Order) -> Plan:
    cuts, damaged = [], []
    for chain in names:
        check, old = verifying.Check(chain).run(tx), 0
        if check.problems:
            damaged.append(chain)
            continue
        for stored in audit.chain(tx, chain):
            receipt = chains.read(stored.body)
            if not receipt or receipt.at > order.before:
                break
            old += 1
        keep = max(check.receipts - old, KEPT_OF_A_CAPABILITY)
        if keep < check.receipts:
            cuts.append(_Cut(chain, check.last, check.receipts - keep, keep))
    return cuts, damaged


def _carry_out(tx: Tx, cuts: list[_Cut], order: Order) -> list[_Cut]:
    """A chain that has moved since it was verified waits for the next prune."""
    made = []
    for cut in sorted(cuts, key=lambda cut: cut.chain):
        if receipts.last(tx, cut.chain) != cut.last:
            continue
        if cut.steps is not None and not _erase(tx, cut, order):
            continue
        if cut.keep:
            receipts.trim(tx, cut.chain, cut.keep)
        else:
            receipts.seal(tx, cut.chain)
        made.append(cut)
    return made


def _erase(tx: Tx, cut: _Cut, order: Order) -> bool:
    row = recovery.find(tx, cut.chain.partition(":")[2])
    if _obstacle(tx, row, order):
        return False
    audit.erase_run(tx, row.id)
    # Without the nonce, the digests in receipts cannot be used to test guesses.
    runs.put(tx, replace(row, owner=None, nonce=""))
    facts = {"was": row.state, "steps": cut.steps, "receipts": cut.last[0]}
    states.move(tx, row.id, row.state, RunState.PRUNED, order.now, facts)
    return True
