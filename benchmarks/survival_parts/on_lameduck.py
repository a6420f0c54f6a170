"""The work as a Lameduck run, through the guarded MCP client, with the default policy."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from itertools import count

from mcp.types import CallToolResult, ListToolsResult

import lameduck
from benchmarks.survival_parts.client import ATTEMPTS, BACK_OFF, FIRST_PAUSE
from benchmarks.survival_parts.plans import READ, UNDO
from lameduck.mcp import GuardedClient


class Session:
    """The service, as the SDK's client session would show it."""

    def __init__(self, service):
        self._service = service

    async def list_tools(self):
        return ListToolsResult.model_validate({"tools": self._service.listing()})

    async def call_tool(self, name, arguments, meta):
        return CallToolResult.model_validate(self._service.call(name, arguments, meta))


def needs(steps):
    return Counter(f"shop/{step.tool}" for step in steps)


async def work(guard, service):
    plan = service.plan
    async with GuardedClient(guard, Session(service), name="shop") as shop:
        tools = {READ: shop.tool(READ)}
        tools |= {name: shop.tool(name, undo=undoing(shop, back)) for name, back in UNDO.items()}
        async with guard.run(plan.id, needs=needs(plan.steps)) as run:
            for unit in plan.units:
                async with run.together(needs(unit)) if len(unit) > 1 else nullcontext():
                    for step in unit:
                        service.think(step)
                        await retried(service, run, step, tools[step.tool])


def undoing(shop, name):
    tool = shop.tool(name)

    async def undo(result, item):
        await tool(item=item)

    undo.__name__ = name  # Named as the server's tool, the step is that tool's own call.
    return lameduck.tool(f"shop/{name}")(undo)


async def retried(service, run, step, tool):
    """Lameduck has no setting for retries. It decides whether the step may be sent again."""
    for number in count():
        try:
            await run.step(step.item, tool, item=step.item)
            return
        except (TimeoutError, lameduck.Refused) as error:
            if getattr(error, "code", "UNAVAILABLE") != "UNAVAILABLE" or number == ATTEMPTS - 1:
                raise
        service.sleep(FIRST_PAUSE * BACK_OFF**number)


def start(folder):
    def attempt(service):
        with lameduck.Guard(folder / "agent.db", caller=service.plan.agent, clock=service) as guard:
            if service.mended:
                settle(guard, service)
            asyncio.run(work(guard, service))

    return attempt


def settle(guard, service):
    """A person looks up each call that the handoff lists as unknown."""
    for step in guard.handoff(service.plan.id).unknown:
        guard.resolve(service.plan.id, step.key, happened=step.key == service.unanswered)
        service.record("settled")
