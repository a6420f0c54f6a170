"""Moving a run to another store.

It is closed in the first before it exists in the second, so it never runs in both. A transfer that
is cut short between the two is finished by asking for it again.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused
from lameduck.runs import handoffs, recovery, states
from lameduck.store import demand, migrations, receipts, relay, run_tables, runs
from lameduck.store.database import Mode, Tx
from lameduck.store.runs import RunRow
from lameduck.store.store import Store


class _MovingRun(Struct, kw_only=True):
    """All that the second store is given."""

    row: RunRow
    handoff: Handoff
    tables: run_tables.Copy
    last_receipt: int
    definitions: dict[str, dict[str, Any]]


def transfer(
    source: Store, target: Store, run: str, now: int, caller: str | None = None
) -> Handoff:
    """A ``caller`` may move only its own runs, and an operator any."""
    target_id, there = target.transact(Mode.READ, _look, run)
    moving = source.transact(Mode.SYNCED, _close, run, target_id, there, now, caller)
    return target.transact(Mode.SYNCED, _open, moving, now)


def _definitions(tx: Tx, run: str) -> dict[str, dict[str, Any]]:
    """The tools as the run knows them. Without these, a changed contract would pass over there."""
    contracts = {one for known in relay.baselines(tx, run).values() for one in known.believed}
    return {one: tool for one in contracts if (tool := relay.definition(tx, one))}


def _look(tx: Tx, run: str) -> tuple[str, RunRow | None]:
    return migrations.store_id(tx), runs.get(tx, run)


def _close(
    tx: Tx, run: str, target: str, there: RunRow | None, now: int, caller: str | None
) -> _MovingRun:
    row, chain = recovery.find(tx, run, caller), run_chain(run)
    if target == migrations.store_id(tx):
        raise ValueError(f"Run {run!r} is in that store already, or in a copy of its file.")
    if tx.alive(row.owner):
        raise Refused(Code.RUN_BUSY, f"Run {run!r} has a live owner. Wait until it is left.")
    if row.state == RunState.TRANSFERRED and row.moved_to != target:
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} was already transferred to a third store.")
    _check_free(there, row)
    handoff = recovery.handoff(tx, run, now)
    if row.state != RunState.TRANSFERRED:
        runs.put(tx, replace(row, moved_to=target))
        moved = {"to": target}
        states.move(tx, run, RunState.PARKED, RunState.TRANSFERRED, now, moved, code=handoff.code)
        receipts.seal(tx, chain)
        row = recovery.find(tx, run)
        demand.unreserve(tx, run)
    return _MovingRun(
        row=row,
        handoff=handoff,
        tables=run_tables.read(tx, run),
        last_receipt=receipts.last(tx, chain)[0],
        definitions=_definitions(tx, run),
    )


def _check_free(there: RunRow | None, row: RunRow) -> None:
    if there and there.nonce != row.nonce:
        raise Refused(Code.RUN_BUSY, f"The other store has a run {row.id!r} of its own.")


def _open(tx: Tx, moving: _MovingRun, now: int) -> Handoff:
    row, handoff = moving.row, moving.handoff
    reached = receipts.last(tx, run_chain(row.id))[0]
    there = runs.get(tx, row.id)
    _check_free(there, row)
    # It has arrived before, unless what is here is from an earlier stay.
    if there and reached >= moving.last_receipt:
        return runs.handoff(tx, row.id) or handoff
    run_tables.write(tx, row.id, moving.tables)
    for contract, tool in moving.definitions.items():
        relay.put_definition(tx, contract, tool)
    runs.put(tx, replace(row, owner=None, moved_to=None))
    verdict = Verdict(handoff.findings[0].action, handoff.findings, {}, {})
    return handoffs.hand_off(tx, row.id, row.caller, verdict, now)
