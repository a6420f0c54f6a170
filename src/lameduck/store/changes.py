"""The contracts that servers have listed, each with the one that it replaced."""

from typing import NamedTuple

from lameduck.store.database import Tx
from lameduck.store.sql import insert, select, upsert

KEPT = 50
"""Per capability. Some servers put the date into a description."""
REMOVED = ""
"""In a review, the contract of a tool that is no longer listed."""


class ContractChange(NamedTuple):
    capability: str
    previous: str
    contract: str
    seen: int


_SELECT = select("contract_changes", ContractChange._fields)
_PUT = upsert(
    "contract_changes", ContractChange._fields, key=["capability", "previous", "contract"]
)
_UNDER_REVIEW = (
    "EXISTS (SELECT 1 FROM contract_reviews r WHERE r.capability = contract_changes.capability"
    " AND r.previous = contract_changes.previous AND r.contract = contract_changes.contract"
    " AND r.acknowledged IS NULL)"
)


def note(tx: Tx, step: ContractChange) -> None:
    tx.do(_PUT, *step)
    if step.previous:
        _trim(tx, "contract_changes", step.capability, sparing=_UNDER_REVIEW)


def _trim(tx: Tx, table: str, capability: str, sparing: str = "1 = 0") -> None:
    tx.do(
        f"DELETE FROM {table} WHERE capability = ? AND NOT ({sparing}) AND seen <"
        f" (SELECT seen FROM {table} WHERE capability = ? ORDER BY seen DESC LIMIT 1 OFFSET ?)",
        *(capability, capability, KEPT - 1),
    )


def history(tx: Tx, capability: str) -> list[ContractChange]:
    """With each caller's first contract, the latest first."""
    rows = tx.all(f"{_SELECT} WHERE capability = ? ORDER BY seen DESC", capability)
    return [ContractChange(*row) for row in rows]


def latest(tx: Tx, capability: str | None, limit: int) -> list[ContractChange]:
    """Of one capability or of all, the latest first."""
    test, values = ("AND capability = ?", [capability]) if capability else ("", [])
    sql = f"{_SELECT} WHERE previous <> '' {test} ORDER BY seen DESC LIMIT ?"
    return [ContractChange(*row) for row in tx.all(sql, *values, limit)]


def get(tx: Tx, capability: str, previous: str, contract: str) -> ContractChange | None:
    sql = f"{_SELECT} WHERE capability = ? AND previous = ? AND contract = ?"
    row = tx.one(sql, capability, previous, contract)
    return ContractChange(*row) if row else None


def ask_review(tx: Tx, step: ContractChange) -> None:
    tx.do(f"{insert('contract_reviews', ContractChange._fields)} ON CONFLICT DO NOTHING", *step)
    _trim(tx, "contract_reviews", step.capability)


def unacknowledged(tx: Tx) -> list[ContractChange]:
    """By capability, and the steps of each in the order in which they were seen."""
    sql = f"{select('contract_reviews', ContractChange._fields)} WHERE acknowledged IS NULL"
    return [ContractChange(*row) for row in tx.all(f"{sql} ORDER BY capability, seen")]


def acknowledge(tx: Tx, step: ContractChange, now: int) -> None:
    tx.do(
        "UPDATE contract_reviews SET acknowledged = ?"
        " WHERE capability = ? AND previous = ? AND contract = ?",
        *(now, step.capability, step.previous, step.contract),
    )


def acknowledged_removals(tx: Tx) -> set[str]:
    sql = "SELECT capability FROM contract_reviews WHERE contract = ? AND acknowledged IS NOT NULL"
    return {capability for (capability,) in tx.all(sql, REMOVED)}
