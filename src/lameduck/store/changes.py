"""The contracts that servers have listed, each with the one that it replaced."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lameduck.core.evidence import Evidence
from lameduck.store import relay
from lameduck.store.database import Tx
from lameduck.store.sql import select, upsert

KEPT = 50
"""Per capability. Some servers put the date into a description."""


class ContractChange(NamedTuple):
    capability: str
    previous: str
    contract: str
    seen: int


_SELECT = select("contract_changes", ContractChange._fields)
_PUT = upsert(
    "contract_changes", ContractChange._fields, key=["capability", "previous", "contract"]
)


def note(
    tx: Tx, capability: str, old: Evidence | None, contract: str, tool: Mapping[str, Any], now: int
) -> None:
    """Keep a listed definition. The capability's chain is locked; ``old`` is the last listing."""
    previous = old.standing.contract if old else ""
    if previous is None:  # It had been withdrawn.
        sql = "SELECT contract FROM contract_changes WHERE capability = ? ORDER BY seen DESC"
        previous = tx.value(f"{sql} LIMIT 1", capability) or ""
    if previous == contract:
        return
    relay.put_definition(tx, contract, tool)
    tx.do(_PUT, capability, previous, contract, now)
    if previous:
        tx.do(
            "DELETE FROM contract_changes WHERE capability = ? AND seen < (SELECT seen FROM"
            " contract_changes WHERE capability = ? ORDER BY seen DESC LIMIT 1 OFFSET ?)",
            *(capability, capability, KEPT - 1),
        )


def latest(tx: Tx, capability: str | None, limit: int) -> list[ContractChange]:
    """Of one capability or of all, the latest first."""
    test, values = ("AND capability = ?", [capability]) if capability else ("", [])
    sql = f"{_SELECT} WHERE previous <> '' {test} ORDER BY seen DESC LIMIT ?"
    return [ContractChange(*row) for row in tx.all(sql, *values, limit)]


def get(tx: Tx, capability: str, previous: str, contract: str) -> ContractChange | None:
    sql = f"{_SELECT} WHERE capability = ? AND previous = ? AND contract = ?"
    row = tx.one(sql, capability, previous, contract)
    return ContractChange(*row) if row else None
