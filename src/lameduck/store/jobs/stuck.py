"""The runs and steps that will not go on by themselves. Each query has an index and a limit."""

from lameduck.store.database import Row, Tx
from lameduck.store.jobs.jobs import NEVER

_CALLERS = "runs.caller = coalesce(?, runs.caller)"
_ABOUT_TO_GO_ON = (
    "EXISTS (SELECT 1 FROM jobs WHERE jobs.run = runs.id AND jobs.waits_for = ''"
    f" AND jobs.problem IS NULL AND jobs.due < {NEVER})"
)


def unknown_writes(tx: Tx, caller: str | None, limit: int) -> list[Row]:
    """(run, key, seq, capability), except where a job is still asking the tool's verify."""
    return tx.all(
        "SELECT runs.id, steps.key, steps.seq, steps.capability"
        " FROM steps CROSS JOIN runs WHERE runs.id = substr(steps.chain, 5) AND steps.unknown = 1"
        " AND steps.effect = 'write' AND substr(steps.chain, 1, 4) = 'run:'"
        f" AND runs.state <> 'transferred' AND {_CALLERS}"
        f" AND NOT (coalesce(runs.code, '') = 'OUTCOME_UNKNOWN' AND {_ABOUT_TO_GO_ON}) LIMIT ?",
        *(caller, limit),
    )


def parked_for(tx: Tx, code: str, caller: str | None, limit: int, *, timeless: bool) -> list[str]:
    """With ``timeless``, only those that were given no time to go on."""
    rows = tx.all(
        f"SELECT id FROM runs WHERE code = ? {'AND retry_at IS NULL' * timeless}"
        # In this form, so that the search goes by the code and not through all that are parked.
        f" AND state || '' = 'parked' AND {_CALLERS} AND NOT {_ABOUT_TO_GO_ON}"
        " ORDER BY retry_at, id LIMIT ?",
        *(str(code), caller, limit),
    )
    return [run for (run,) in rows]
