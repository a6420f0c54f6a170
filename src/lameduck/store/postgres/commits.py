"""Asking after a commit whose answer was lost.

A step's own receipt shows it. Any other commit is numbered, in a row of its connection's. A
transaction's id would not do: after a crash, Postgres may hand it out again.
"""

from lameduck.store.database import Row
from lameduck.store.postgres.pipeline import Pipeline, Request
from lameduck.store.postgres.pool import Pool

TABLE = (
    "CREATE TABLE commits (connection TEXT PRIMARY KEY, number BIGINT NOT NULL,"
    " at TIMESTAMPTZ NOT NULL DEFAULT now())"
)
_NUMBER = (
    "INSERT INTO commits (connection, number) VALUES (?, ?)"
    " ON CONFLICT (connection) DO UPDATE SET number = excluded.number, at = now()"
)
_SWEEP = (
    "DELETE FROM commits WHERE connection IN (SELECT connection FROM commits"
    " WHERE at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)"
)
_AWAIT_END = "SELECT pg_advisory_xact_lock(?)"
_IS_NUMBERED = "SELECT FROM commits WHERE connection = ? AND number = ?"
_HAS_RECEIPT = "SELECT FROM receipts WHERE chain = ? AND seq = ? AND digest = ?"


def number(pipeline: Pipeline) -> list[Request]:
    """The statements that number a connection's next commit."""
    pipeline.commits += 1
    numbering = (_NUMBER, (pipeline.name, pipeline.commits))
    return [numbering, (_SWEEP, ())] if pipeline.commits == 1 else [numbering]


def landed(pool: Pool, lost: Pipeline, receipt: Row | None) -> bool:
    """Whether a lost connection's last commit took effect. If it has not, it never will."""
    question = (_HAS_RECEIPT, receipt) if receipt else (_IS_NUMBERED, (lost.name, lost.commits))
    pipeline = pool.take()
    try:
        # With a write, since syncing that takes the lost commit to the disk too.
        pipeline.send([(_AWAIT_END, (lost.key,)), *number(pipeline), question])
        return bool(pipeline.answers()[-1].ntuples)
    finally:
        pool.put_back(pipeline)
