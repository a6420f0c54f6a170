"""Each connection numbers its commits in a row of its own, so that one whose answer was lost can
be asked after. A transaction's id would not do: after a crash, Postgres may hand it out again."""

from lameduck.store.database import Tx
from lameduck.store.postgres.pipeline import Pipeline
from lameduck.store.postgres.pool import Pool

TABLE = (
    "CREATE TABLE commits (connection TEXT PRIMARY KEY, number BIGINT NOT NULL, cap BIGINT,"
    " at TIMESTAMPTZ NOT NULL DEFAULT now())"
)
# Past its cap the number is NULL, which fails the commit.
_NUMBER = (
    "INSERT INTO commits VALUES (?, ?) ON CONFLICT (connection) DO UPDATE"
    " SET number = CASE WHEN commits.cap IS NULL THEN excluded.number END, at = now()"
    " RETURNING set_config('synchronous_commit', ?, true)"
)
_CAP = (
    "INSERT INTO commits VALUES (?, 0, 0) ON CONFLICT (connection) DO UPDATE"
    " SET cap = commits.number, at = now()"
    " RETURNING number, set_config('synchronous_commit', ?, true)"
)
_SWEEP = (
    "DELETE FROM commits WHERE connection IN (SELECT connection FROM commits"
    " WHERE at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)"
)


def number(tx: Tx, pipeline: Pipeline, synced: bool) -> None:
    """Number the commit that comes next, and say whether it waits for the disk."""
    pipeline.commits += 1
    tx.do(_NUMBER, pipeline.name, pipeline.commits, pipeline.synced if synced else "off")
    if pipeline.commits == 1:
        tx.do(_SWEEP)


def landed(pool: Pool, lost: Pipeline) -> bool:
    """Whether a lost connection's last commit took effect. If it has not, it never will."""
    pipeline = pool.take()
    try:
        return bool(pipeline.ask(_CAP, lost.name, pipeline.synced)[0][0] == lost.commits)
    finally:
        pool.put_back(pipeline)
