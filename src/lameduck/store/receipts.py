"""The chains of receipts. Whoever appends to a chain has locked its name."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import json

from lameduck.core import receipts
from lameduck.core.receipts import START, Kind, Link, Receipt, new_sha256
from lameduck.core.verdict import RULE_VERSION
from lameduck.store.database import Tx
from lameduck.store.keys import signer
from lameduck.store.sql import insert, select, upsert

_encode = json.Encoder().encode
_LAST = "SELECT seq, digest FROM receipts WHERE chain = ? ORDER BY seq DESC LIMIT 1"


class Stored(NamedTuple):
    chain: str
    seq: int
    kind: str
    digest: str
    signature: str | None
    body: bytes


class Head(NamedTuple):
    chain: str
    first: int
    seq: int
    digest: str
    signature: str


_SELECT = select("receipts", Stored._fields)
_INSERT = insert("receipts", Stored._fields)
_HEADS = select("heads", Head._fields)
_PUT_HEAD = upsert("heads", Head._fields, key=["chain"])


def last(tx: Tx, chain: str) -> Link:
    if chain not in tx.links:
        tx.lock(chain)
        tx.links[chain] = tx.last_receipt(chain, _LAST) or START
    return tx.links[chain]


def append(
    tx: Tx,
    chain: str,
    kind: str,
    at: int,
    facts: dict[str, Any],
    *,
    signed: bool = False,
    unique: bool = False,
) -> int:
    """Add a receipt and return its number. ``facts`` hold no arguments, results or secrets.

    A ``unique`` one is one that no other process could write, so it can show that a commit landed.
    """
    before, previous = tx.links.get(chain) or last(tx, chain)
    seq, hashed = before + 1, new_sha256()
    body = _encode(Receipt(chain, seq, kind, at, RULE_VERSION, previous, facts))
    hashed.update(body)
    digest = hashed.hexdigest()
    tx.links[chain] = seq, digest
    signature = signer().seal(receipts.receipt_statement(digest)) if signed else None
    tx.inserting(chain, proof=(chain, seq, digest) if unique else None)
    tx.do(_INSERT, chain, seq, str(kind), digest, signature, body)
    return seq


def seal(tx: Tx, chain: str, first: int | None = None, *, likely_new: bool = False) -> bool:
    """Sign where a chain ends. A head that no longer matches is evidence, and is left alone."""
    link = last(tx, chain)
    old = tx.presume(
        (None, None, None) if likely_new else None,
        "SELECT h.first, h.digest, r.digest FROM (SELECT 1) AS one LEFT JOIN heads h ON h.chain = ?"
        " LEFT JOIN receipts r ON r.chain = h.chain AND r.seq = h.seq",
        chain,
    )
    if link == START or old is None or old[1] != old[2]:
        return False
    first = max(first or 1, old[0] or 1)
    put_head(
        tx, Head(chain, first, *link, signer().seal(receipts.head_statement(chain, first, link)))
    )
    return True


def trim(tx: Tx, chain: str, keep: int) -> None:
    """Drop all but the last ``keep`` receipts, and sign the place where the chain now starts."""
    first = last(tx, chain)[0] - max(keep, 1) + 1
    if first > 1 and seal(tx, chain, first):
        tx.do("DELETE FROM receipts WHERE chain = ? AND seq < ?", chain, first)


def head(tx: Tx, chain: str) -> Head | None:
    row = tx.one(f"{_HEADS} WHERE chain = ?", chain)
    return Head(*row) if row else None


def put_head(tx: Tx, head: Head) -> None:
    tx.do(_PUT_HEAD, *head)


def page(tx: Tx, chain: str, after: int = 0, limit: int = 1000) -> list[Stored]:
    sql = f"{_SELECT} WHERE chain = ? AND seq > ? ORDER BY seq LIMIT ?"
    return [Stored(*row) for row in tx.all(sql, chain, after, limit)]


def turns(tx: Tx, chain: str, limit: int) -> list[bytes]:
    """The latest receipts that are not of a step, oldest first."""
    rows = tx.all(
        "SELECT body FROM receipts WHERE chain = ? AND kind NOT IN (?, ?)"
        " ORDER BY seq DESC LIMIT ?",
        *(chain, Kind.INTENT.value, Kind.OUTCOME.value, limit),
    )
    return [body for (body,) in reversed(rows)]


def latest(tx: Tx, chain: str, kind: str) -> Iterator[bytes]:
    """The bodies of a chain's receipts of one kind, from the last one back."""
    before = 2**62
    while row := tx.one(
        "SELECT seq, body FROM receipts WHERE chain = ? AND seq < ? AND kind = ?"
        " ORDER BY seq DESC LIMIT 1",
        *(chain, before, str(kind)),
    ):
        before, body = row
        yield body
