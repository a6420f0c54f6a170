"""Contracts. Admission locks a contract's chain as shared, and whoever changes it, exclusively."""

from msgspec.structs import astuple

from lameduck.core.drafts.terms import Terms, contract_chain
from lameduck.store.database import Tx
from lameduck.store.sql import insert, select, upsert

_SELECT = select("contracts", Terms.__struct_fields__)
_PUT = upsert("contracts", Terms.__struct_fields__, key=["name"])


def get(tx: Tx, name: str) -> Terms | None:
    row = tx.one(f"{_SELECT} WHERE name = ?", name)
    return Terms(*row) if row else None


def lock(tx: Tx, name: str, *, shared: bool = False) -> None:
    tx.lock(contract_chain(name), shared=shared)


def every(tx: Tx) -> list[Terms]:
    return [Terms(*row) for row in tx.all(_SELECT)]


def put(tx: Tx, terms: Terms) -> None:
    tx.do(_PUT, *astuple(terms))


def latch(tx: Tx, terms: Terms, now: int) -> None:
    """Remember that the cutoff or the deadline has passed."""
    if (passed := terms.passed_at(now)) > terms.passed:
        tx.lock(f"~latch:{terms.name}")
        sql = "UPDATE contracts SET passed = ? WHERE name = ? AND passed < ?"
        tx.do(sql, passed, terms.name, passed)
        terms.passed = passed


def revisions(tx: Tx, name: str) -> list[tuple[str, int, bytes]]:
    """(digest, when it was registered, schema), oldest first."""
    sql = "SELECT digest, registered, body FROM revisions WHERE contract = ? ORDER BY seq"
    return tx.all(sql, name)


def add_revision(tx: Tx, name: str, seq: int, digest: str, now: int, schema: bytes) -> None:
    sql = insert("revisions", ["contract", "seq", "digest", "registered", "body"])
    tx.do(sql, name, seq, digest, now, schema)


def passes(tx: Tx, name: str) -> list[str]:
    return [owner for (owner,) in tx.all("SELECT owner FROM passes WHERE contract = ?", name)]


def add_pass(tx: Tx, name: str, owner: str) -> None:
    tx.do("INSERT INTO passes (contract, owner) VALUES (?, ?)", name, owner)


def drop_pass(tx: Tx, name: str, owner: str) -> None:
    tx.do("DELETE FROM passes WHERE contract = ? AND owner = ?", name, owner)
