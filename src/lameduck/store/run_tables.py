"""The tables that hold a run, so that moving or erasing it leaves nothing out.

Two are not listed, since their rows are never simply copied or deleted: ``runs``, which keeps a
closed run's id, and ``reservations``, which `demand` keeps in step with its totals.
"""

from collections.abc import Iterable
from typing import Literal

from lameduck.core.receipts import run_chain
from lameduck.store.database import Row, Tx
from lameduck.store.sql import insert, select

TABLES: dict[str, Literal["run", "chain"]] = {
    "conversations": "run",
    "handoffs": "run",
    "heads": "chain",
    "held_leases": "run",
    "jobs": "run",
    "needs": "run",
    "open_groups": "run",
    "payloads": "chain",
    "receipts": "chain",
    "relay_baselines": "run",
    "relay_holds": "chain",
    "relayed_runs": "run",
    "run_errors": "run",
    "saved": "run",
    "step_errors": "chain",
    "steps": "chain",
    "successions": "run",
}
"""Each with the column that names the run, by its id or by its chain."""

JOURNAL = frozenset({"receipts", "heads"})
"""Those that outlast the rest when a run is pruned."""

Copy = dict[str, tuple[list[str], list[Row]]]
"""Each table's columns, and a run's rows in it."""


def _where(table: str, run: str) -> tuple[str, str]:
    column = TABLES[table]
    return f"WHERE {column} = ?", run if column == "run" else run_chain(run)


def read(tx: Tx, run: str) -> Copy:
    copy = {}
    for table in TABLES:
        columns, (where, name) = tx.columns(table), _where(table, run)
        copy[table] = (columns, tx.all(f"{select(table, columns)} {where}", name))
    return copy


def holds_encrypted(tx: Tx, run: str) -> bool:
    values = (one for _, rows in read(tx, run).values() for row in rows for one in row)
    bodies = (one for one in values if type(one) is bytes)
    return any(b'{"$":"masked",' in body and b',"box":"' in body for body in bodies)


def write(tx: Tx, run: str, copy: Copy) -> None:
    """Put a run's rows in the place of any that it has here."""
    delete(tx, run, TABLES)
    for table, (columns, rows) in copy.items():
        statement = insert(table, columns)
        for row in rows:
            tx.do(statement, *row)
    tx.links.pop(run_chain(run), None)


def delete(tx: Tx, run: str, tables: Iterable[str]) -> None:
    for table in sorted(tables):
        where, name = _where(table, run)
        tx.do(f"DELETE FROM {table} {where}", name)
