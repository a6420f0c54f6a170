"""The agent as a Lameduck job."""

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

from benchmarks.survival_parts.agent_world import PROMPT, model, server
from benchmarks.survival_parts.on_lameduck import attempts
from benchmarks.survival_parts.plans import LOOKUP, UNDO
from lameduck.pydantic_ai import LameduckDurability


async def work(guard, model, server, service):
    shop = MCPToolset(server, init_timeout=600)

    async def stands(item):
        return await shop.direct_call_tool(LOOKUP, {"item": item}) == "found"

    for name in UNDO if service.plan.lookup else ():
        guard.verify_with(name, stands)
    agent = Agent(model, toolsets=[shop], capabilities=[LameduckDurability()])

    @guard.job
    async def order(run):
        await agent.run(PROMPT)

    return await (order(service.plan.id) if service.is_new else guard.resume_async())


PROGRAM = (work,)


def start(folder):
    world = model(), server()
    return attempts(folder, lambda guard, service: work(guard, *world, service))
