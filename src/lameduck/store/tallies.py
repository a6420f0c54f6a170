"""Counts per contract, kept with each change, so that reading them never walks the drafts."""

import threading
from functools import cache
from typing import Literal, NamedTuple

from lameduck.core.drafts.draft import Status
from lameduck.core.drafts.reports import Counts
from lameduck.core.drafts.terms import Phase
from lameduck.core.times import DAY, HOUR, MINUTE
from lameduck.store import drafts
from lameduck.store.database import Tx

SPANS = (MINUTE, HOUR, DAY)
_SHARDS = 8

Name = Literal[
    "opened", "completed", "migrated", "resumed", "rejected", "late", "exported", "review"
]


class Tally(NamedTuple):
    opened: int = 0
    completed: int = 0
    migrated: int = 0
    resumed: int = 0
    rejected: int = 0
    late: int = 0
    exported: int = 0
    review: int = 0

    @property
    def unfinished(self) -> int:
        return self.opened - self.completed - self.migrated


_SUMS = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in Tally._fields)


@cache
def _adding(name: Name) -> str:
    rows = ", ".join(["(?, ?, ?, ?, ?)"] * (len(SPANS) + 1))
    return (
        f"INSERT INTO tallies (contract, span, start, shard, {name}) VALUES {rows}"
        " ON CONFLICT (contract, span, start, shard)"
        f" DO UPDATE SET {name} = tallies.{name} + excluded.{name}"
    )


def add(tx: Tx, contract: str, name: Name, now: int, number: int = 1) -> None:
    if not number:
        return
    shard = 0 if tx.database.serial else threading.get_native_id() % _SHARDS
    values: list[object] = [contract, 0, 0, shard, number]
    for span in SPANS:
        values += (contract, span, now - now % span, shard, number)
    tx.lock(f"~tally:{shard}:{contract}")  # Named locks are ordered, and rows' own are not.
    tx.do(_adding(name), *values)


def series(tx: Tx, contract: str, span: int, since: int = 0) -> list[tuple[int, Tally]]:
    """Each period of ``span`` in which something happened, by its start."""
    rows = tx.all(
        f"SELECT start, {_SUMS} FROM tallies WHERE contract = ? AND span = ? AND start >= ?"
        " GROUP BY start ORDER BY start",
        *(contract, span, since),
    )
    return [(start, Tally(*sums)) for start, *sums in rows]


def total(tx: Tx, contract: str) -> Tally:
    rows = series(tx, contract, 0)
    return rows[0][1] if rows else Tally()


def counts(tx: Tx, contract: str, phase: Phase) -> Counts:
    tally, begun = total(tx, contract), list(drafts.completing(tx, contract).values())
    unknown = begun.count(Status.UNKNOWN)
    expired = max(tally.unfinished - len(begun), 0) if phase.over else 0
    return Counts(
        open=max(tally.unfinished - expired - unknown, 0),
        completed=tally.completed,
        expired=expired,
        exported=tally.exported,
        migrated=tally.migrated,
        review_required=tally.review,
        unknown=unknown,
        opened=tally.opened,
        resumed=tally.resumed,
        rejected=tally.rejected,
        late=tally.late,
    )


def last_opened(tx: Tx, contract: str) -> int | None:
    """The end of the last minute in which a draft was opened."""
    start: int | None = tx.value(
        "SELECT start FROM tallies WHERE contract = ? AND span = ? AND opened > 0"
        " ORDER BY start DESC LIMIT 1",
        *(contract, MINUTE),
    )
    return None if start is None else start + MINUTE
