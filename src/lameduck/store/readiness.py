"""The runs that have stopped short, and what they were last judged by."""

from collections.abc import Iterator

from lameduck.store.database import Tx
from lameduck.store.runs import SELECT, RunRow


def stopped(tx: Tx, caller: str | None) -> list[RunRow]:
    """Those that are parked, and those that are running if their owners live. Oldest first."""
    rows = tx.all(f"{SELECT} WHERE state IN ('parked', 'running') ORDER BY updated, id")
    return [run for row in rows if caller in (None, (run := RunRow(*row)).caller)]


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
