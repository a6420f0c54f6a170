"""A Temporal schedule makes the passes, on whichever worker is free."""

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    ScheduleSpec,
)
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from examples.recipes.nightly import guard


@activity.defn
async def resume_jobs() -> None:
    await guard.resume_async()


@workflow.defn
class ResumeJobs:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(resume_jobs, start_to_close_timeout=timedelta(hours=6))


async def schedule(client: Client, every: timedelta = timedelta(minutes=1)) -> None:
    action = ScheduleActionStartWorkflow(ResumeJobs.run, id="resume-jobs", task_queue="jobs")
    spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(every)])
    await client.create_schedule("resume-jobs", Schedule(action, spec))


def worker(client: Client) -> Worker:
    return Worker(client, task_queue="jobs", workflows=[ResumeJobs], activities=[resume_jobs])
