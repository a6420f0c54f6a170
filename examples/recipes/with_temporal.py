"""A Temporal workflow that checks its plan, and moves to a retired capability's successor.

Start `temporal server start-dev`, then run this file.
"""

import asyncio
import os
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import lameduck
    from lameduck.temporal import Interceptor, need, tool

LIMITS = {"start_to_close_timeout": timedelta(seconds=30)}


@activity.defn
@tool("crm.v1")
async def create_contact(email: str) -> str:
    if email.startswith("bob"):  # stands for the day on which the service answers 410
        raise lameduck.Lost("TOOL_RETIRED", "410 Gone", successor="crm.v2")
    return f"v1 created {email}"


@activity.defn
@tool("crm.v2")
async def create_person(email: str) -> str:
    return f"v2 created {email}"


@workflow.defn
class Onboard:
    @workflow.run
    async def run(self, emails: list[str]) -> list[str]:
        await workflow.execute_activity(need, {"crm.v1": len(emails)}, **LIMITS)
        return [await self.create(email) for email in emails]

    async def create(self, email: str) -> str:
        try:
            return await workflow.execute_activity(create_contact, email, **LIMITS)
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.type == "TOOL_RETIRED":
                return await workflow.execute_activity(create_person, email, **LIMITS)
            raise


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    worker = Worker(
        client,
        task_queue="crm",
        workflows=[Onboard],
        activities=[need, create_contact, create_person],
        interceptors=[Interceptor(lameduck.Guard())],
    )
    async with worker:
        emails = ["ada@example.com", "bob@example.com"]
        name = f"onboard-{uuid.uuid4()}"
        print(
            *await client.execute_workflow(Onboard.run, emails, id=name, task_queue="crm"), sep="\n"
        )


if __name__ == "__main__":
    asyncio.run(main())
