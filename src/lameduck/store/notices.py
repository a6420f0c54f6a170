"""Which notices have been seen, and which is the latest on each matter."""

from lameduck.core.notices import Amendment
from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_PUT_NOTICE = upsert(
    "notices", ["capability", "caller", "source", "place"], key=["capability", "caller", "source"]
)


def first_sight(tx: Tx, digest: str) -> bool:
    tx.lock(f"notice:{digest}")
    if tx.one("SELECT 1 FROM notices_seen WHERE digest = ?", digest):
        return False
    tx.do("INSERT INTO notices_seen (digest) VALUES (?)", digest)
    return True


def advance(tx: Tx, change: Amendment) -> bool:
    """Make this the latest change to its matter, unless a later one has come already."""
    matter = (change.capability, change.caller, change.source)
    sql = "SELECT place FROM notices WHERE capability = ? AND caller = ? AND source = ?"
    if change.rank < (tx.value(sql, *matter) or 0):
        return False
    tx.do(_PUT_NOTICE, *matter, change.rank)
    return True
