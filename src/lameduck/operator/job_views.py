"""The unfinished runs of jobs, and when each goes on."""

from datetime import datetime

from msgspec import Struct

from lameduck.core.times import moment
from lameduck.operator.run_views import Page, state_of
from lameduck.runs.recovery import find
from lameduck.store.database import Tx
from lameduck.store.jobs import jobs
from lameduck.store.jobs.jobs import NEVER, JobRow


class JobView(Struct, frozen=True, kw_only=True):
    run: str
    name: str
    caller: str
    state: str
    waits_for: str | None
    """The capability that stops it. A pass looks at it again as soon as that changes."""
    due: datetime | None
    """From when on a pass looks at it in any case. None if only a change or a person will do."""
    problem: str | None
    """Why it needs a person."""
    entries: int


def job_view(tx: Tx, job: JobRow) -> JobView:
    row = find(tx, job.run)
    return JobView(
        run=job.run,
        name=job.name,
        caller=job.caller,
        state=state_of(row, tx.alive),
        waits_for=job.waits_for or None,
        due=None if job.due >= NEVER else moment(max(job.due, row.updated)),
        problem=f"It {job.problem}" if job.problem else None,
        entries=job.entries,
    )


def page_of_jobs(tx: Tx, limit: int, after: str | None) -> Page[JobView]:
    found = jobs.unfinished(tx, after or "", limit + 1)
    more = found[limit - 1].run if len(found) > limit else None
    return Page([job_view(tx, job) for job in found[:limit]], more)
