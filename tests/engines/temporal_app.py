"""A workflow that does as it is told, and a worker that dies after its first effect."""

import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import Worker

import lameduck
from lameduck.temporal import Interceptor, need, tool


@dataclass
class Do:
    name: str
    args: list = field(default_factory=list)
    timeout: float = 60
    pause: float = 0.05
    """Before a retry. There is no limit on retries, as is Temporal's default."""
    id: str | None = None
    queue: str | None = None
    local: bool = False


@workflow.defn(sandboxed=False)
class Script:
    @workflow.run
    async def run(self, steps: list[Do], parallel: bool) -> list:
        if parallel:
            return await asyncio.gather(*map(self.do, steps))
        return [await self.do(step) for step in steps]

    async def do(self, step):
        pause = timedelta(seconds=step.pause)
        start = workflow.execute_local_activity if step.local else workflow.execute_activity
        try:
            return await start(
                step.name,
                args=step.args,
                activity_id=step.id,
                start_to_close_timeout=timedelta(seconds=step.timeout),
                retry_policy=RetryPolicy(pause, 1, pause),
                **({"task_queue": step.queue} if step.queue else {}),
            )
        except (ActivityError, ApplicationError) as error:
            cause = error.cause if isinstance(error, ActivityError) else error
            return {"code": cause.type, "message": cause.message, **dict(*cause.details)}


def worker(client, queue, guard, *activities, **options):
    options = {"workflows": [Script], "activity_executor": ThreadPoolExecutor(100)} | options
    return Worker(
        client,
        task_queue=queue,
        activities=[need, *activities],
        interceptors=[Interceptor(guard)],
        **options,
    )


def paid(ledger):
    return Path(ledger).exists() and "found in the ledger"


def payments(*, dies):
    """The same effect, with and without a way to check on it."""

    def effect(ledger):
        with open(ledger, "a") as file:
            file.write("paid\n")
        if dies:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return "paid"

    @activity.defn
    @tool("bank.pay", verify=paid)
    def checked(ledger: str) -> str:
        return effect(ledger)

    @activity.defn
    @tool("bank.pay")
    async def unchecked(ledger: str) -> str:
        return effect(ledger)

    return checked, unchecked


@activity.defn
@tool("crm.write")
def in_a_process() -> int:
    raise lameduck.Lost("DENIED", f"process {os.getpid()}")


async def main(address, queue, store):
    client = await Client.connect(address)
    await worker(client, queue, lameduck.Guard(store), *payments(dies=True), workflows=[]).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
