"""Runs, and what hangs on them: needs, open groups, saved state, the handoff."""

from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import astuple

from lameduck.core.handoff import Handoff
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.store.database import Row, Tx
from lameduck.store.sql import select, upsert

UNFINISHED = (RunState.RUNNING, RunState.PARKED, RunState.FAILED)
_PUT_SAVED = upsert("saved", ["run", "name", "depends_on", "value"], key=["run", "name"])
_PUT_HANDOFF = upsert("handoffs", ["run", "body"], key=["run"])


class RunRow(Struct):
    """A run as it is stored. The fields are the table's columns."""

    id: str
    caller: str
    state: str
    owner: str | None
    nonce: str
    code: str | None
    retry_at: int | None
    moved_to: str | None
    started: int
    updated: int


SELECT = select("runs", RunRow.__struct_fields__)
_PUT = upsert("runs", RunRow.__struct_fields__, key=["id"])


class NeedRow(NamedTuple):
    capability: str
    declared: int | None
    total: int | None
    depends: int


def get(tx: Tx, run: str) -> RunRow | None:
    row = tx.one(f"{SELECT} WHERE id = ?", run)
    return RunRow(*row) if row else None


def owner(tx: Tx, run: str, likely: str | None = None) -> str | None:
    row = tx.presume((likely,) if likely else None, "SELECT owner FROM runs WHERE id = ?", run)
    return row[0] if row else None


def put(tx: Tx, run: RunRow) -> None:
    tx.forget_run(run_chain(run.id))
    tx.do(_PUT, *astuple(run))


def set_state(
    tx: Tx, run: str, state: str, now: int, code: str | None = None, retry_at: int | None = None
) -> None:
    sql = "UPDATE runs SET state = ?, code = ?, retry_at = ?, updated = ? WHERE id = ?"
    tx.do(sql, str(state), code and str(code), retry_at, now, run)
    flag = int(state in UNFINISHED)
    tx.do("UPDATE needs SET unfinished = ? WHERE run = ? AND unfinished <> ?", flag, run, flag)


def release(tx: Tx, run: str) -> None:
    tx.forget_run(run_chain(run))
    tx.do("UPDATE runs SET owner = NULL WHERE id = ?", run)


def expect(tx: Tx, run: str, owner: str, exclusive: bool) -> None:
    """A run has just been made, so where its first step will find it is known."""
    tx.saw_run(run_chain(run), owner, exclusive=exclusive, replaying=False)


def loose_ends(tx: Tx, run: str, likely_owner: str | None) -> tuple[str | None, bool]:
    """The owner, and whether a step is unknown or a group half done."""
    row = tx.presume(
        (likely_owner, None, None) if likely_owner else None,
        "SELECT (SELECT owner FROM runs WHERE id = ?),"
        " (SELECT 1 FROM steps WHERE chain = ? AND unknown = 1 LIMIT 1),"
        " (SELECT 1 FROM open_groups WHERE run = ? LIMIT 1)",
        *(run, run_chain(run), run),
    )
    return (row[0], any(row[1:])) if row else (None, False)


def needs(tx: Tx, run: str) -> list[NeedRow]:
    sql = "SELECT capability, declared, total, depends FROM needs WHERE run = ?"
    return [NeedRow(*row) for row in tx.all(sql, run)]


def totals(tx: Tx, runs: list[str]) -> dict[str, dict[str, int]]:
    """The calls that each run has planned, per capability."""
    found: dict[str, dict[str, int]] = {run: {} for run in runs}
    sql = "SELECT run, capability, total FROM needs WHERE run IN (*) AND total > 0"
    for run, capability, total in tx.among(sql, runs):
        found[run][capability] = total
    return found


def put_need(tx: Tx, run: str, need: NeedRow) -> None:
    tx.do(
        "INSERT INTO needs (run, capability, declared, total, depends, unfinished)"
        " VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT (run, capability) DO UPDATE SET"
        " declared = excluded.declared, total = excluded.total, depends = excluded.depends",
        run,
        *need,
    )


def depend(tx: Tx, run: str, capability: str) -> None:
    tx.do(
        "INSERT INTO needs (run, capability, depends, unfinished) VALUES (?, ?, 1, 1)"
        " ON CONFLICT (run, capability) DO UPDATE SET depends = 1",
        *(run, capability),
    )


def open_groups(tx: Tx, run: str) -> list[str]:
    return [name for (name,) in tx.all("SELECT id FROM open_groups WHERE run = ?", run)]


def open_group(tx: Tx, run: str, group: str) -> None:
    tx.do("INSERT INTO open_groups (run, id) VALUES (?, ?) ON CONFLICT DO NOTHING", run, group)


def close_group(tx: Tx, run: str, group: str) -> None:
    tx.do("DELETE FROM open_groups WHERE run = ? AND id = ?", run, group)


def saved(tx: Tx, run: str) -> list[tuple[str, str | None, bytes]]:
    """(name, the capability that it depends on, value)."""
    return tx.all("SELECT name, depends_on, value FROM saved WHERE run = ? ORDER BY name", run)


def save(tx: Tx, run: str, name: str, depends_on: str | None, value: bytes) -> None:
    tx.do(_PUT_SAVED, run, name, depends_on, value)


def handoff(tx: Tx, run: str) -> Handoff | None:
    """The latest handoff, which stays after the run is resumed."""
    body = tx.value("SELECT body FROM handoffs WHERE run = ?", run)
    return None if body is None else json.decode(body, type=Handoff)


def put_handoff(tx: Tx, handoff: Handoff) -> None:
    tx.do(_PUT_HANDOFF, handoff.run, json.encode(handoff))


def count_parked(tx: Tx) -> list[Row]:
    """(code, runs)."""
    return tx.all("SELECT code, count(*) FROM runs WHERE state = 'parked' GROUP BY code")


def family_depends(tx: Tx, family: str, capability: str) -> bool:
    """Whether any run whose id starts with ``family/`` was admitted to a capability."""
    sql = "SELECT 1 FROM needs WHERE run > ? AND run < ? AND capability = ? AND depends = 1 LIMIT 1"
    return bool(tx.one(sql, f"{family}/", f"{family}0", capability))  # "0" follows "/".


def stopped(tx: Tx, caller: str | None) -> list[RunRow]:
    """Those that are parked or failed, and those that are running if their owners live."""
    rows = tx.all(f"{SELECT} WHERE state IN ('parked', 'failed', 'running') ORDER BY updated, id")
    return [run for row in rows if caller in (None, (run := RunRow(*row)).caller)]
