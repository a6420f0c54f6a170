"""Finding and deleting all that the store holds of one owner, or of one draft."""

import os

from lameduck.core.drafts.draft import draft_chain
from lameduck.store.database import Tx
from lameduck.store.sql import upsert

OF_A_DRAFT = {"drafts": "id", "originals": "draft", "request_keys": "draft"}
"""Each table with the column that holds the draft's id."""
OF_A_CHAIN = ("heads", "payloads", "receipts", "steps")
OF_A_CALLER = {
    "callers": "capability",
    "capabilities": "name",
    "leases": "capability",
    "notices": "capability",
    "standings": "capability",
}
"""Each table with the column that names what the caller used."""


def drafts_of(tx: Tx, owner: str, after: str, limit: int) -> list[str]:
    sql = "SELECT id FROM drafts WHERE owner = ? AND id > ? ORDER BY id LIMIT ?"
    return [draft for (draft,) in tx.all(sql, owner, after, limit)]


def unchanged_since(tx: Tx, contract: str, before: int, now: int, limit: int) -> list[str]:
    """The oldest of them. Those that are still promised, or being completed, are left out."""
    rows = tx.all(
        "SELECT id FROM drafts WHERE contract = ? AND updated <= ? AND status <> 'completing'"
        " AND (status = 'completed' OR coalesce(promised, 0) <= ?) ORDER BY updated LIMIT ?",
        *(contract, before, now, limit),
    )
    return sorted(draft for (draft,) in rows)


def delete_draft(tx: Tx, draft: str) -> None:
    """Its whole chain goes too, since the digests there could be used to test guesses."""
    for table, column in OF_A_DRAFT.items():
        tx.do(f"DELETE FROM {table} WHERE {column} = ?", draft)
    for table in OF_A_CHAIN:
        tx.do(f"DELETE FROM {table} WHERE chain = ?", draft_chain(draft))


def capabilities_of(tx: Tx, caller: str) -> list[str]:
    """Those under which any row names the caller."""
    parts = [f"SELECT {used} FROM {table} WHERE caller = ?" for table, used in OF_A_CALLER.items()]
    return sorted(name for (name,) in tx.all(" UNION ".join(parts), *[caller] * len(parts)))


def delete_caller(tx: Tx, capability: str, caller: str) -> None:
    for table, used in OF_A_CALLER.items():
        tx.do(f"DELETE FROM {table} WHERE {used} = ? AND caller = ?", capability, caller)
    tx.locked_standings.pop(capability, None)
    # Such a row has to stay, or its stamp could come again.
    tx.do(
        "UPDATE demand SET caller = ? WHERE capability = ? AND caller = ? AND reserved = 0",
        *(f"erased {os.urandom(8).hex()}", capability, caller),
    )


def replace_receipt(tx: Tx, chain: str, seq: int, body: bytes) -> None:
    tx.do("UPDATE receipts SET body = ? WHERE chain = ? AND seq = ?", body, chain, seq)


def retentions(tx: Tx) -> dict[str, int]:
    return dict(tx.all("SELECT contract, retain FROM retentions ORDER BY contract"))


def set_retention(tx: Tx, contract: str, retain: int | None) -> None:
    if retain is None:
        tx.do("DELETE FROM retentions WHERE contract = ?", contract)
    else:
        tx.do(upsert("retentions", ["contract", "retain"], key=["contract"]), contract, retain)
