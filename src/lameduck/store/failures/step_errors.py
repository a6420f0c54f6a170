"""The errors that a program went on from."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import astuple

from lameduck.core.receipts import run_chain
from lameduck.core.run_states import CLOSED
from lameduck.core.steps import UNDO
from lameduck.store import runs
from lameduck.store.database import Tx
from lameduck.store.sql import select, upsert


class ErrorKind(StrEnum):
    ERROR = "error"
    """The step's function raised it."""
    REFUSAL = "refusal"
    """The call is still left to do."""
    GROUP = "group"
    """It ended the group that starts with this step, which was undone."""
    READ = "read"
    """A model read it, so it is replayed whether or not a write followed."""
    READ_AGAIN = "read again"
    """No error: the read named in ``digest`` was made again. The body lists the next writes."""
    ROLLBACK = "rollback"
    """No error: the program undid the steps that the body lists."""
    INNER_RUN = "inner run"
    """No error: the program entered the run named in ``digest``, or one on another store."""


class KeptError(Struct, kw_only=True):
    """The fields are the table's columns."""

    chain: str
    key: str
    number: int
    kind: str
    digest: str
    times: int = 1
    since: int = 0
    summary: str
    body: bytes | None


_SELECT = select("step_errors", KeptError.__struct_fields__)
_PUT = upsert("step_errors", KeptError.__struct_fields__, key=["chain", "key", "number"])
_STANDING_WRITES = (
    "chain = ? AND effect <> 'read' AND state NOT IN ('not_done', 'undone')"
    f" AND substr(key, 1, {len(UNDO)}) <> '{UNDO}'"
)


def of_run(tx: Tx, chain: str) -> list[KeptError]:
    return _rows(tx, "chain = ?", chain)


def of_step(tx: Tx, chain: str, key: str) -> list[KeptError]:
    return _rows(tx, "chain = ? AND key = ?", chain, key)


def _rows(tx: Tx, test: str, *values: object) -> list[KeptError]:
    rows = tx.all(f"{_SELECT} WHERE {test} ORDER BY number", *values)
    return [KeptError(**dict(zip(KeptError.__struct_fields__, row, strict=True))) for row in rows]


def put(tx: Tx, kept: KeptError) -> None:
    tx.do(_PUT, *astuple(kept))


def delete(tx: Tx, kept: KeptError) -> None:
    sql = "DELETE FROM step_errors WHERE chain = ? AND key = ? AND number = ?"
    tx.do(sql, kept.chain, kept.key, kept.number)


def last_write(tx: Tx, chain: str) -> int:
    """The receipt of the latest write that stands, or may. Undos are not the program's own.

    A write of an inner run counts as made when that run was entered.
    """
    own = int(tx.value(f"SELECT max(seq) FROM steps WHERE {_STANDING_WRITES}", chain) or 0)
    later = _rows(tx, "chain = ? AND kind = ? AND since > ?", chain, ErrorKind.INNER_RUN.value, own)
    return next((one.since for one in reversed(later) if _may_have_written(tx, one.digest)), own)


def _may_have_written(tx: Tx, run: str) -> bool:
    row = runs.get(tx, run)
    if row is None or row.state in CLOSED:
        return True
    sql = f"SELECT 1 FROM steps WHERE {_STANDING_WRITES} LIMIT 1"
    return bool(tx.one(sql, run_chain(run)))
