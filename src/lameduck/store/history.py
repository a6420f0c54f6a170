"""The receipts that tell a run's story apart from its steps."""

from lameduck.core.receipts import Kind
from lameduck.store.database import Tx


def turns(tx: Tx, chain: str, limit: int) -> list[bytes]:
    """The latest ``limit`` of them, oldest first."""
    rows = tx.all(
        "SELECT body FROM receipts WHERE chain = ? AND kind NOT IN (?, ?)"
        " ORDER BY seq DESC LIMIT ?",
        *(chain, Kind.INTENT.value, Kind.OUTCOME.value, limit),
    )
    return [body for (body,) in reversed(rows)]
