"""What a proxy knows a caller or a write again by, when it comes with another token."""

from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_PUT = upsert("caller_aliases", ["alias", "credential", "until"], key=["alias"])
_WRITE = ["likeness", "caller", "call"]
_PUT_WRITE = upsert("similar_writes", [*_WRITE, "until"], key=_WRITE)


def get(tx: Tx, alias: str) -> str | None:
    found: str | None = tx.value("SELECT credential FROM caller_aliases WHERE alias = ?", alias)
    return found


def put(tx: Tx, alias: str, credential: str, until: int | None) -> None:
    tx.do(_PUT, alias, credential, until)


def delete(tx: Tx, alias: str) -> None:
    tx.do("DELETE FROM caller_aliases WHERE alias = ?", alias)


def claim(tx: Tx, alias: str, credential: str) -> str:
    """The first to claim an alias keeps it. Returns that one."""
    sql = "INSERT INTO caller_aliases (alias, credential) VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.do(sql, alias, credential)
    return get(tx, alias) or credential


def knows(tx: Tx, caller: str) -> bool:
    """Whether anything is stored of a caller that would be lost if its name changed."""
    tables = ("standings", "relay_holds", "capabilities", "runs")
    return any(tx.one(f"SELECT 1 FROM {one} WHERE caller = ? LIMIT 1", caller) for one in tables)


def forget_lapsed(tx: Tx, now: int) -> None:
    tx.do("DELETE FROM caller_aliases WHERE until < ?", now)


def similar_writes(tx: Tx, likeness: str) -> list[tuple[str, str]]:
    """The caller and the digest of each that has a hold."""
    rows = tx.all(
        "SELECT w.caller, w.call FROM similar_writes w WHERE w.likeness = ? AND EXISTS"
        " (SELECT 1 FROM relay_holds h WHERE h.caller = w.caller AND h.call = w.call)",
        likeness,
    )
    return [(caller, call) for caller, call in rows]


def put_write(tx: Tx, likeness: str, caller: str, call: str, until: int, now: int) -> None:
    tx.do("DELETE FROM similar_writes WHERE until < ?", now)
    tx.do(_PUT_WRITE, likeness, caller, call, until)
