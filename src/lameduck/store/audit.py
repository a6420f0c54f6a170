"""Walking through the whole journal a piece at a time, and erasing from it."""

from collections.abc import Iterator

from lameduck.core.receipts import run_chain
from lameduck.core.steps import Step
from lameduck.store import demand, receipts, run_tables
from lameduck.store.database import Tx
from lameduck.store.receipts import Stored
from lameduck.store.steps import where

_PAGE = 2000


def chains(tx: Tx, after: str, limit: int) -> list[str]:
    """The next chains that any table speaks of, so that emptying one table hides nothing."""
    names = set()
    for table in ("heads", "receipts", "steps"):
        sql = f"SELECT DISTINCT chain FROM {table} WHERE chain > ? ORDER BY chain LIMIT ?"
        names |= {name for (name,) in tx.all(sql, after, limit)}
    prefix = run_chain("")
    if after < prefix or after.startswith(prefix):
        run = after.removeprefix(prefix) if after.startswith(prefix) else ""
        sql = "SELECT id FROM runs WHERE id > ? ORDER BY id LIMIT ?"
        names |= {run_chain(name) for (name,) in tx.all(sql, run, limit)}
    return sorted(map(str, names))[:limit]


def chain(tx: Tx, name: str) -> Iterator[Stored]:
    page = receipts.page(tx, name, -(2**62), _PAGE)
    yield from page
    while len(page) == _PAGE:
        page = receipts.page(tx, name, page[-1].seq, _PAGE)
        yield from page


def steps(tx: Tx, name: str) -> Iterator[Step]:
    test = "chain = ? AND key > ? ORDER BY key LIMIT ?"
    yield from (page := where(tx, test, name, "", _PAGE))
    while len(page) == _PAGE:
        yield from (page := where(tx, test, name, page[-1].key, _PAGE))


def handoff(tx: Tx, run: str) -> bytes | None:
    body: bytes | None = tx.value("SELECT body FROM handoffs WHERE run = ?", run)
    return body


def unsettled(tx: Tx, run: str) -> bool:
    """Whether a write is unknown or under way, or a group is half done."""
    return bool(
        tx.one(
            "SELECT 1 FROM steps WHERE chain = ? AND state IN ('started', 'unknown', 'undoing')"
            " UNION ALL SELECT 1 FROM open_groups WHERE run = ? LIMIT 1",
            *(run_chain(run), run),
        )
    )


def mark_relayed(tx: Tx, run: str, *, shared: bool) -> None:
    sql = "INSERT INTO relayed_runs (run, shared) VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.do(sql, run, int(shared))


def is_relayed(tx: Tx, run: str) -> bool:
    return bool(tx.one("SELECT 1 FROM relayed_runs WHERE run = ?", run))


def is_shared(tx: Tx, run: str) -> bool:
    return bool(tx.value("SELECT shared FROM relayed_runs WHERE run = ?", run))


def last_call(tx: Tx, run: str) -> int:
    return int(tx.value("SELECT max(started) FROM steps WHERE chain = ?", run_chain(run)) or 0)


def count_steps(tx: Tx, run: str) -> int:
    return int(tx.value("SELECT count(*) FROM steps WHERE chain = ?", run_chain(run)))


def erase_run(tx: Tx, run: str) -> None:
    """All that hangs on a run but its receipts."""
    run_tables.delete(tx, run, run_tables.TABLES.keys() - run_tables.JOURNAL)
    demand.unreserve(tx, run)


def long_chains(tx: Tx, prefix: str, length: int, after: str, limit: int) -> list[str]:
    """Those that hold more than ``length`` receipts. ``prefix`` ends in a colon."""
    rows = tx.all(
        "SELECT chain FROM heads WHERE chain > ? AND chain < ? AND seq - first >= ?"
        " ORDER BY chain LIMIT ?",
        *(max(after, prefix), f"{prefix[:-1]};", length, limit),
    )
    return [name for (name,) in rows]
