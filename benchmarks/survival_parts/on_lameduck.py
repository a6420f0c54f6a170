"""The work as a Lameduck job, through the guarded MCP client."""

import asyncio
import random
from collections import Counter
from contextlib import nullcontext

from mcp.types import CallToolResult, ListToolsResult

import lameduck
from benchmarks.survival_parts.plans import LOOKUP, READ, SUCCESSORS, UNDO
from lameduck.mcp import GuardedClient
from lameduck.runs.carrying_on import retries


def declare(shop, service):
    async def stands(item):
        return (await shop.tool(LOOKUP)(item=item)).content[0].text == "found"

    def tool(name, back):
        succeeded = SUCCESSORS.get(name) in service.tools
        successor = tool(SUCCESSORS[name], SUCCESSORS.get(back)) if succeeded else None
        undo = back and shop.undo(back, lambda result, item: {"item": item})
        verify = stands if service.plan.lookup else None
        return shop.tool(name, undo=undo, verify=verify, successor=successor)

    return {name: tool(name, back) for name, back in {READ: None, **UNDO}.items()}


async def work(guard, session, service):
    async with GuardedClient(guard, session, name="shop") as shop:
        tools = declare(shop, service)

        @guard.job
        async def order(run):
            for unit in service.plan.units:
                needs = Counter(f"shop/{step.tool}" for step in unit)
                async with run.together(needs) if len(unit) > 1 else nullcontext():
                    for step in unit:
                        service.think(step)
                        await run.step(step.item, tools[step.tool], item=step.item)

        return await (order(service.plan.id) if service.is_new else guard.resume_async())


PROGRAM = (declare, work)


class Session:
    """The service, as the SDK's client session would show it."""

    def __init__(self, service):
        self._service = service

    async def list_tools(self):
        return ListToolsResult.model_validate({"tools": self._service.listing()})

    async def call_tool(self, name, arguments, meta):
        return CallToolResult.model_validate(self._service.call(name, arguments, meta))


def start(folder):
    return attempts(folder, lambda guard, service: work(guard, Session(service), service))


def attempts(folder, program):
    def attempt(service):
        retries._chance = random.Random(service.plan.id)  # For the retries' jitter.
        with lameduck.Guard(folder / "agent.db", caller=service.plan.agent, clock=service) as guard:
            if service.attended:
                settle(guard, service)
            resumed = asyncio.run(program(guard, service))
        if isinstance(resumed, list):
            ours = [one for one in resumed if one.run == service.plan.id]
            if not ours or ours[0].state != "finished":
                raise RuntimeError(ours[0].reason if ours else "It still waits.")

    return attempt


def settle(guard, service):
    """A person looks up each call that the handoff lists as unknown."""
    for step in guard.handoff(service.plan.id).unknown:
        guard.resolve(service.plan.id, step.key, happened=service.unanswered is not None)
        service.record("settled")
