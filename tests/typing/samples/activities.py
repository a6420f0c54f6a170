"""A Temporal activity keeps its signature."""

from datetime import timedelta
from typing import assert_type

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

import lameduck
from lameduck.temporal import Interceptor, need, tool

LIMIT = timedelta(seconds=30)


@activity.defn
@tool("crm.v1")
async def create_contact(email: str) -> str:
    return email


async def onboard(email: str) -> None:
    await workflow.execute_activity(need, {"crm.v1": 1}, start_to_close_timeout=LIMIT)
    contact = await workflow.execute_activity(create_contact, email, start_to_close_timeout=LIMIT)
    assert_type(contact, str)


def worker(client: Client) -> Worker:
    return Worker(
        client,
        task_queue="crm",
        activities=[need, create_contact],
        interceptors=[Interceptor(lameduck.Guard())],
    )
