"""Questions about many runs at once."""

from lameduck.store.database import Row, Tx


def parked(tx: Tx) -> list[Row]:
    """(code, runs)."""
    return tx.all("SELECT code, count(*) FROM runs WHERE state = 'parked' GROUP BY code")


def depends(tx: Tx, folder: str, capability: str) -> bool:
    """Whether any run whose id starts with ``folder/`` was admitted to a capability."""
    sql = "SELECT 1 FROM needs WHERE run > ? AND run < ? AND capability = ? AND depends = 1 LIMIT 1"
    return bool(tx.one(sql, f"{folder}/", f"{folder}0", capability))  # "0" follows "/".
