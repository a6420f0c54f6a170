"""The unfinished runs of jobs, and what each waits for. Whoever changes one has locked its run."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from lameduck.store.database import Tx
from lameduck.store.sql import select, upsert

NEVER = 2**62
"""As the time at which a job is due: only a change, or a person, brings it back."""


class JobRow(Struct):
    """A job's run as it is stored, without its arguments."""

    run: str
    caller: str
    name: str
    waits_for: str = ""
    seen: str = ""
    due: int = 0
    entries: int = 0
    tries: int = 0
    progress: int = 0
    problem: str | None = None


class Waiters(NamedTuple):
    """The runs of one job that wait for the same thing."""

    name: str
    waits_for: str
    seen: str


_FIELDS = JobRow.__struct_fields__
_SELECT = select("jobs", _FIELDS)
_PUT = upsert("jobs", [*_FIELDS, "arguments"], key=["run"])
_UPDATE = f"UPDATE jobs SET {', '.join(f'{field} = ?' for field in _FIELDS[1:])} WHERE run = ?"


def get(tx: Tx, run: str) -> JobRow | None:
    row = tx.one(f"{_SELECT} WHERE run = ?", run)
    return JobRow(*row) if row else None


def arguments(tx: Tx, run: str) -> bytes:
    body: bytes = tx.value("SELECT arguments FROM jobs WHERE run = ?", run)
    return body


def put(tx: Tx, job: JobRow, arguments: bytes) -> None:
    tx.do(_PUT, *astuple(job), arguments)


def put_arguments(tx: Tx, run: str, arguments: bytes) -> None:
    tx.do("UPDATE jobs SET arguments = ? WHERE run = ?", arguments, run)


def update(tx: Tx, job: JobRow) -> None:
    tx.do(_UPDATE, *astuple(job)[1:], job.run)


def delete(tx: Tx, run: str) -> None:
    tx.do("DELETE FROM jobs WHERE run = ?", run)


def wake(tx: Tx, run: str) -> None:
    """Something has changed in the run itself, so the next pass looks at it afresh."""
    sql = "UPDATE jobs SET waits_for = '', seen = '', due = 0, tries = 0, problem = NULL"
    tx.do(f"{sql} WHERE run = ?", run)


def all_waiters(tx: Tx, caller: str) -> list[Waiters]:
    """It takes one look into the index for each, however many runs it stands for."""
    found, last = [], Waiters("", "", "")
    # With > on the first three columns, SQLite would walk through the rows that equal them.
    while row := tx.one(
        "SELECT name, waits_for, seen FROM jobs"
        " WHERE caller = ? AND (name, waits_for, seen, due) >= (?, ?, ?, ?)"
        " ORDER BY name, waits_for, seen, due LIMIT 1",
        *(caller, *last, NEVER + 1),
    ):
        last = Waiters(*row)
        found.append(last)
    return found


def due_among(
    tx: Tx, caller: str, waiters: Waiters, by: int, after: tuple[int, str], limit: int
) -> list[tuple[int, str]]:
    """(due, run), the longest due first."""
    return tx.all(
        "SELECT due, run FROM jobs WHERE caller = ? AND name = ? AND waits_for = ? AND seen = ?"
        " AND (due, run) > (?, ?) AND due <= ? ORDER BY due, run LIMIT ?",
        *(caller, *waiters, *after, by, limit),
    )


def with_problems(tx: Tx, caller: str | None, limit: int) -> list[JobRow]:
    rows = tx.all(
        f"{_SELECT} WHERE problem IS NOT NULL AND caller = coalesce(?, caller)"
        " AND (SELECT state FROM runs WHERE id = run) IN ('running', 'parked', 'failed')"
        " ORDER BY run LIMIT ?",
        *(caller, limit),
    )
    return [JobRow(*row) for row in rows]


def unfinished(tx: Tx, after: str, limit: int) -> list[JobRow]:
    rows = tx.all(
        f"{_SELECT} WHERE run > ?"
        " AND (SELECT state FROM runs WHERE id = run) IN ('running', 'parked', 'failed')"
        " ORDER BY run LIMIT ?",
        *(after, limit),
    )
    return [JobRow(*row) for row in rows]
