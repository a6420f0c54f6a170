"""The queries behind what an operator reads. None of them walks the finished runs or receipts."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import json

from lameduck.core.evidence import Evidence
from lameduck.core.relatives import FAMILY
from lameduck.core.standing import EVERY
from lameduck.core.steps import Step
from lameduck.store import steps
from lameduck.store.database import Tx
from lameduck.store.runs import SELECT, UNFINISHED, RunRow
from lameduck.store.steps import Part

Place = tuple[int, str]
"""Where a list of runs goes on: a run's time of update, and its id."""

_BATCH = 2000
_FEW = 200
_MOST_CAPITALS = 24
_evidence = json.Decoder(Evidence).decode


class RunFilter(NamedTuple):
    """What is given must all hold."""

    caller: str | None = None
    needing: str | None = None
    """A capability, or a wildcard such as ``git/*``."""
    search: str | None = None
    """Any part of the id, in any case."""
    code: str | None = None


ANY_RUN = RunFilter()


def _id_holds(part: str) -> tuple[str, list[object]]:
    """The databases lower only ASCII for sure, so the other letters of ``part`` are replaced."""
    lowered = "".join(letter.lower()[0] for letter in part)
    capitals = {one for one in part + lowered.upper() if not one.isascii() and one.isupper()}
    column, values = "id", list[object]()
    for capital in sorted(capitals)[:_MOST_CAPITALS]:
        column = f"replace({column}, ?, ?)"
        values += [capital, capital.lower()[0]]
    literal = re.sub("[!%_]", r"!\g<0>", lowered)
    return f"lower({column}) LIKE ? ESCAPE '!'", [*values, f"%{literal}%"]


def _matches(column: str, name: str) -> tuple[str, tuple[object, ...]]:
    """SQL that is true for a name, or for all that a wildcard such as ``git/*`` covers."""
    if name == EVERY or name.endswith(f"/{EVERY}"):
        return f"substr({column}, 1, {len(name) - 1}) = ?", (name[:-1],)
    return f"{column} = ?", (name,)


def _caller_or_family(name: str) -> str:
    """The SQL to compare a caller's name with. A family's name covers its relatives."""
    if not FAMILY.fullmatch(name):
        return "caller"
    is_relative = f"substr(caller, {len(name) + 1}, 1) = '.'"
    return f"CASE WHEN {is_relative} THEN substr(caller, 1, {len(name)}) ELSE caller END"


def runs_in(
    tx: Tx,
    state: str,
    limit: int,
    before: Place | None = None,
    caller: str | None = None,
    only: RunFilter = ANY_RUN,
) -> list[RunRow]:
    """The latest first."""
    caller, needing = caller or only.caller, only.needing
    sql = f"{SELECT} WHERE state = ?"
    values: list[object] = [str(state)]
    if before:
        sql += " AND updated <= ? AND (updated < ? OR id < ?)"
        values += [before[0], *before]
    if caller:
        sql += f" AND {_caller_or_family(caller)} = ?"
        values.append(caller)
    if only.code:
        sql += " AND code = ?"
        values.append(only.code)
    if only.search:
        test, parts = _id_holds(only.search)
        sql += f" AND {test}"
        values += parts
    if needing and state in UNFINISHED and (few := _few_needing(tx, needing)) is not None:
        if not few:
            return []
        # As a table, so that the search starts from these and not from all runs in the state.
        among = f"{SELECT} WHERE id IN ({', '.join('?' * len(few))}) LIMIT {_FEW}"
        sql = sql.replace("FROM runs", f"FROM ({among}) AS few")
        values = [*few, *values]
    elif needing:
        test, names = _matches("capability", needing)
        sql += f" AND EXISTS (SELECT 1 FROM needs WHERE run = runs.id AND {test})"
        values += names
    rows = tx.all(f"{sql} ORDER BY updated DESC, id DESC LIMIT ?", *values, limit)
    return [RunRow(*row) for row in rows]


def _few_needing(tx: Tx, needing: str) -> list[str] | None:
    """Runs among which are all the unfinished that depend on it. None if there are many."""
    test, names = _matches("capability", needing)
    sql = f"SELECT run FROM needs WHERE unfinished = 1 AND {test} ORDER BY capability, run LIMIT ?"
    rows = tx.all(sql, *names, _FEW + 1)
    return [run for (run,) in rows] if len(rows) <= _FEW else None


def count_runs(tx: Tx, state: str, most: int) -> int:
    sql = "SELECT count(*) FROM (SELECT 1 FROM runs WHERE state = ? LIMIT ?) AS some_runs"
    return int(tx.value(sql, str(state), most))


def steps_before(tx: Tx, chain: str, seq: int, limit: int) -> list[Step]:
    """The latest first."""
    return steps.where(tx, "chain = ? AND seq < ? ORDER BY seq DESC LIMIT ?", chain, seq, limit)


def payload_size(tx: Tx, step: Step, part: Part) -> int:
    sql = "SELECT length(body) FROM payloads WHERE chain = ? AND key = ? AND part = ?"
    body = getattr(step, part)
    return int(tx.value(sql, step.chain, step.key, part) or 0) if body == b"" else len(body or "")


_UNKNOWN_WRITES = (
    "unknown = 1 AND effect = 'write' AND substr(chain, 1, 4) = 'run:'"
    " AND (SELECT state FROM runs WHERE id = substr(chain, 5)) <> 'transferred'"
    " AND (substr(chain, 5) NOT IN (SELECT run FROM relayed_runs)"
    " OR (chain, key) IN (SELECT chain, key FROM relay_holds WHERE until > ?)) LIMIT ?"
)


def unknown_writes(tx: Tx, limit: int, now: int) -> list[Step]:
    """Those of runs that are still in this store. A proxy's count until their holds lapse."""
    return steps.where(tx, _UNKNOWN_WRITES, now, limit)


def count_unknown_writes(tx: Tx, most: int, now: int) -> int:
    sql = f"SELECT count(*) FROM (SELECT 1 FROM steps WHERE {_UNKNOWN_WRITES}) AS some_steps"
    return int(tx.value(sql, now, most))


def is_seen(tx: Tx, name: str) -> bool:
    """Whether a run has needed a capability, or a standing has named it."""
    for table, column in (("capabilities", "name"), ("needs", "capability")):
        test, values = _matches(column, name)
        if tx.one(f"SELECT 1 FROM {table} WHERE {test} LIMIT 1", *values):
            return True
    return False


def is_caller(tx: Tx, caller: str) -> bool:
    sql = f"SELECT 1 FROM capabilities WHERE {_caller_or_family(caller)} = ? LIMIT 1"
    return bool(tx.one(sql, caller))


def names(tx: Tx, after: str, limit: int) -> list[str]:
    sql = "SELECT DISTINCT name FROM capabilities WHERE name > ? ORDER BY name LIMIT ?"
    return [name for (name,) in tx.all(sql, after, limit)]


def evidence(tx: Tx) -> Iterator[Evidence]:
    """Every standing. There are as many as capabilities and callers, however long the history."""
    place: Sequence[object] = ("", "", "")
    while rows := tx.all(
        "SELECT caller, capability, source, evidence FROM standings"
        " WHERE (caller, capability, source) > (?, ?, ?)"
        " ORDER BY caller, capability, source LIMIT ?",
        *place,
        _BATCH,
    ):
        yield from (_evidence(row[3]) for row in rows)
        place = rows[-1][:3]
