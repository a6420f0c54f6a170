"""An activity on a real Temporal server. A piece of work is a workflow."""

import asyncio
import queue
import uuid
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

from anyio.from_thread import start_blocking_portal
from temporalio import activity, worker, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

import lameduck
from lameduck.temporal import Interceptor, need, tool
from tests.matrix.entries.base import CALL, NEED, OK, Entry
from tests.matrix.services import MOST_CELLS, HttpService
from tests.proxy.harness import PATIENCE


@workflow.defn(sandboxed=False)
class Activities:
    @workflow.run
    async def run(self, activities: list, attempts: int) -> str:
        limits = {
            "start_to_close_timeout": timedelta(seconds=PATIENCE),
            "retry_policy": RetryPolicy(timedelta(milliseconds=10), maximum_attempts=attempts),
        }
        try:
            for name, *arguments in activities:
                await workflow.execute_activity(name, args=arguments, **limits)
        except ActivityError as error:
            return error.cause.type
        return OK


class Retries(worker.Interceptor):
    """Stands before Lameduck's, to let a test take an activity's attempts one at a time.

    Each is reported as failed, as if its completion had not reached Temporal.
    """

    def __init__(self):
        self.on = False
        self.turns, self.answers = queue.Queue(), queue.Queue()

    def intercept_activity(self, next):
        retries = self

        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                if not retries.on:
                    return await self.next.execute_activity(input)
                await asyncio.to_thread(retries.turns.get, timeout=PATIENCE)
                try:
                    await self.next.execute_activity(input)
                    retries.answers.put(OK)
                except Exception as error:
                    retries.answers.put(getattr(error, "type", None) or f"raised {error!r}")
                raise ApplicationError("Try again.")

        return Inbound(next)

    def next_attempt(self):
        self.turns.put(None)
        return self.answers.get(timeout=PATIENCE)


class Temporal(Entry):
    fixtures = ("temporal_address",)
    kinds = HttpService.kinds

    def start(self, address):
        self.service = HttpService(self)
        self.guard = self.enter_context(lameduck.Guard(self.store, caller=self.caller))
        self.queue, self.retries = str(uuid.uuid4()), Retries()
        self.portal = self.enter_context(start_blocking_portal())
        self.enter_context(self.portal.wrap_async_context_manager(self.working(address)))

    @asynccontextmanager
    async def working(self, address):
        @activity.defn
        async def between(number: int) -> None:
            await asyncio.to_thread(self.actions[number])

        self.client = await Client.connect(address)
        async with worker.Worker(
            self.client,
            task_queue=self.queue,
            workflows=[Activities],
            activities=[need, between, *map(self.declare, range(MOST_CELLS))],
            interceptors=[self.retries, Interceptor(self.guard)],
        ):
            yield

    def declare(self, cell):
        @activity.defn(name=f"create{cell}")
        @tool(f"shop/create{cell}")
        async def create() -> int:
            return await asyncio.to_thread(self.service.create_unguarded)

        return create

    async def execute(self, work, activities, attempts=1):
        return await self.client.execute_workflow(
            Activities.run,
            args=[activities, attempts],
            id=f"{work}-{self.queue}",
            task_queue=self.queue,
        )

    def do(self, work, *actions):
        self.actions = actions
        known = {CALL: [self.tool], NEED: ["lameduck.need", {self.capability: 1}]}
        activities = [known.get(action, ["between", n]) for n, action in enumerate(actions)]
        return self.portal.call(self.execute, work, activities)

    @contextmanager
    def same_call(self):
        """To Temporal, the same call again is the activity's next attempt."""
        self.retries.on = True
        try:
            ended = self.portal.start_task_soon(self.execute, self.tool, [[self.tool]], 2)
            yield self.retries.next_attempt
            ended.result(PATIENCE)
        finally:
            self.retries.on = False
