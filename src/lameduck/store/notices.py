"""Which notices have been seen, and which is the latest on each matter."""

from hashlib import sha256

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


def has_another_credential(tx: Tx, change: Amendment) -> bool:
    """Note what became of one credential. Returns whether another of its type is known to stand."""
    prefix = f"{change.source} #"
    own = change._replace(
        source=prefix + sha256(ascii(change.credential).encode()).hexdigest()[:16]
    )
    advance(tx, own)
    sql = "SELECT source, place FROM notices WHERE capability = ? AND caller = ?"
    return any(
        source.startswith(prefix) and source != own.source and not Amendment.is_a_loss(rank)
        for source, rank in tx.all(sql, change.capability, change.caller)
    )


def advance(tx: Tx, change: Amendment) -> bool:
    """Make this the latest change to its matter, unless a later one has come already."""
    matter = (change.capability, change.caller, change.source)
    sql = "SELECT place FROM notices WHERE capability = ? AND caller = ? AND source = ?"
    if change.rank < (tx.value(sql, *matter) or 0):
        return False
    tx.do(_PUT_NOTICE, *matter, change.rank)
    return True
