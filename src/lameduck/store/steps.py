"""Steps, with their arguments and results."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import astuple

from lameduck.core.receipts import START
from lameduck.core.steps import UNDO, State, Step
from lameduck.errors import StoreError
from lameduck.store.database import Tx
from lameduck.store.sql import insert, select, upsert

_INLINE = 256
"""Bytes of arguments, or of a result, that stand in the step's row."""
_NOT_UNDO = f"substr(key, 1, {len(UNDO)}) <> '{UNDO}'"
_FLAG: dict[str, int] = {State.UNKNOWN: 1}
_COLUMNS = ["grp" if field == "group" else field for field in Step.__struct_fields__]
_SELECT = select("steps", _COLUMNS)
_INSERT = insert("steps", [*_COLUMNS, "unknown"])
_PUT_PAYLOAD = upsert("payloads", ["chain", "key", "part", "body"], key=["chain", "key", "part"])
_SETTLE = (
    "UPDATE steps SET state = ?, unknown = ?, ended = ?, error = ?, result = ?"
    " WHERE chain = ? AND key = ? AND seq = ?"
)

Part = Literal["arguments", "result"]
Tally = tuple[Counter[str], Counter[str]]


class StepOutline(NamedTuple):
    seq: int
    key: str
    tool: tuple[str, str]
    """Its capability and name."""
    writes: bool


_OWNER_AND_REVISION = (
    "SELECT (SELECT owner FROM runs WHERE id = ?), (SELECT value FROM meta WHERE name = 'revision')"
)
_STEP = "SELECT 1 FROM steps WHERE chain = ? AND key = ?"
_POSITION = (
    f"{_OWNER_AND_REVISION}, ({_STEP}), seq, digest FROM receipts"
    " WHERE chain = ? ORDER BY seq DESC LIMIT 1"
)
_POSITION_AT_START = f"{_OWNER_AND_REVISION}, ({_STEP}), NULL, NULL"


def position(
    tx: Tx, run: str, chain: str, key: str, exclusive: bool
) -> tuple[str | None, str, bool]:
    """All that a step needs to know, in one query: the owner, the standings' revision, and
    whether the key was used before. An ``exclusive`` owner keeps its run while it lives."""
    if likely := tx.hinted_run(chain):
        tx.presume(likely, _OWNER_AND_REVISION, run)
        tx.presume_absent((chain, key), _STEP, chain, key)
        return *likely, False
    rows = tx.all(_POSITION, run, chain, key, chain) or tx.all(_POSITION_AT_START, run, chain, key)
    [(owner, revision, used, seq, digest)] = rows
    if revision is None:
        raise StoreError(f"The store {tx.database.name} was emptied. Restore it from a backup.")
    tx.links[chain] = START if seq is None else (seq, digest)
    tx.saw_revision(revision)
    tx.saw_run(chain, owner, exclusive=exclusive, replaying=bool(used))
    return owner, revision, bool(used)


def where(tx: Tx, test: str, *values: object) -> list[Step]:
    return [Step(*row) for row in tx.all(f"{_SELECT} WHERE {test}", *values)]


def get(tx: Tx, chain: str, key: str) -> Step | None:
    found = where(tx, "chain = ? AND key = ?", chain, key)
    return found[0] if found else None


def put(tx: Tx, step: Step, *, replace: bool) -> None:
    if replace:
        delete(tx, step.chain, step.key)
    else:
        tx.inserting((step.chain, step.key))
    row = astuple(step)
    if len(step.arguments or b"") > _INLINE or len(step.result or b"") > _INLINE:
        arguments = _inline(tx, step, "arguments", step.arguments)
        row = (*row[:-2], arguments, _inline(tx, step, "result", step.result))
    tx.do(_INSERT, *row, _FLAG.get(step.state))


def settle(tx: Tx, step: Step) -> None:
    """Store the outcome of a try, unless a later try has taken its place."""
    state, result = step.state, _inline(tx, step, "result", step.result)
    flag = _FLAG.get(state)
    tx.do(_SETTLE, state, flag, step.ended, step.error, result, step.chain, step.key, step.seq)


def replace_arguments(tx: Tx, step: Step, body: bytes | None) -> None:
    if step.arguments == b"" or len(step.arguments or b"") > _INLINE:
        sql = "DELETE FROM payloads WHERE chain = ? AND key = ? AND part = 'arguments'"
        tx.do(sql, step.chain, step.key)
    sql = "UPDATE steps SET arguments = ? WHERE chain = ? AND key = ?"
    tx.do(sql, _inline(tx, step, "arguments", body), step.chain, step.key)


def set_state(tx: Tx, chain: str, key: str, state: str) -> None:
    sql = "UPDATE steps SET state = ?, unknown = ? WHERE chain = ? AND key = ?"
    tx.do(sql, str(state), _FLAG.get(state), chain, key)


def delete(tx: Tx, chain: str, key: str) -> None:
    tx.do("DELETE FROM steps WHERE chain = ? AND key = ?", chain, key)
    tx.do("DELETE FROM payloads WHERE chain = ? AND key = ?", chain, key)


def _inline(tx: Tx, step: Step, part: Part, body: bytes | None) -> bytes | None:
    if body is None or len(body) <= _INLINE:
        return body
    tx.do(_PUT_PAYLOAD, step.chain, step.key, part, body)
    return b""


def payload(tx: Tx, step: Step, part: Part) -> bytes | None:
    body: bytes | None = getattr(step, part)
    if body == b"":
        sql = "SELECT body FROM payloads WHERE chain = ? AND key = ? AND part = ?"
        body = tx.value(sql, step.chain, step.key, part)
    return body


def in_state(tx: Tx, chain: str, state: str, limit: int = 2**62) -> list[Step]:
    """The latest steps in a state, oldest first."""
    test = "chain = ? AND state = ?" + " AND unknown = 1" * (state == State.UNKNOWN)
    return where(tx, f"{test} ORDER BY seq DESC LIMIT ?", chain, str(state), limit)[::-1]


def outline(tx: Tx, chain: str, *, up_to: int) -> list[StepOutline]:
    """The program's own steps that stand, or may, in their order."""
    sql = (
        "SELECT seq, key, capability, tool, effect FROM steps WHERE chain = ? AND seq <= ?"
        f" AND {_NOT_UNDO} AND state NOT IN ('not_done', 'undone') ORDER BY seq"
    )
    rows = tx.all(sql, chain, up_to)
    return [
        StepOutline(seq, key, (capability, tool), effect != "read")
        for seq, key, capability, tool, effect in rows
    ]


def any_unknown(tx: Tx, chain: str) -> bool:
    return bool(tx.one("SELECT 1 FROM steps WHERE chain = ? AND unknown = 1 LIMIT 1", chain))


def in_groups(tx: Tx, chain: str, groups: Collection[str] | None) -> list[Step]:
    """The steps of some groups, or of the whole chain, latest first and without their undos."""
    test = f"chain = ? AND {_NOT_UNDO}"
    if groups is None:
        found = where(tx, test, chain)
    else:
        # Asked for the rows at once, SQLite walks the whole chain.
        test += " AND key IN (SELECT key FROM steps WHERE chain = ? AND grp = ?)"
        found = [step for group in groups for step in where(tx, test, chain, chain, group)]
    return sorted(found, key=lambda step: -step.seq)


def any_grouped(tx: Tx, chain: str) -> bool:
    return bool(tx.one("SELECT 1 FROM steps WHERE chain = ? AND grp IS NOT NULL LIMIT 1", chain))


def tally(tx: Tx, chain: str) -> Tally:
    """Steps per state, and per capability those that need not be made again. Undos are left out."""
    return tallies(tx, [chain])[chain]


def tallies(tx: Tx, chains: Sequence[str]) -> dict[str, Tally]:
    found: dict[str, Tally] = {chain: (Counter(), Counter()) for chain in chains}
    for chain, capability, state, steps in tx.among(
        f"SELECT chain, capability, state, count(*) FROM steps WHERE chain IN (*) AND {_NOT_UNDO}"
        " GROUP BY chain, capability, state",
        chains,
    ):
        states, spent = found[chain]
        states[state] += steps
        if state in ("done", "started", "unknown"):
            spent[capability] += steps
    return found
