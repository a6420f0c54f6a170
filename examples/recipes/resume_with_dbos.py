"""A DBOS schedule makes the passes, on whichever machine is free."""

from datetime import datetime

from dbos import DBOS

from examples.recipes.nightly import guard


@DBOS.step()
def make_a_pass() -> None:
    guard.resume()


@DBOS.workflow()
def resume_jobs(scheduled: datetime, context: None) -> None:
    make_a_pass()


def schedule(cron: str = "* * * * *") -> None:
    """Call it after ``DBOS.launch()``."""
    DBOS.apply_schedules([{"schedule_name": "jobs", "workflow_fn": resume_jobs, "schedule": cron}])
