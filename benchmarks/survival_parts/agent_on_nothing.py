"""A Pydantic AI agent on an MCP server. To resume it is to ask it again."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

from benchmarks.survival_parts.agent_world import PROMPT, model, server


async def work(model, server):
    agent = Agent(
        model, toolsets=[MCPToolset(server, tool_error_behavior="failed", init_timeout=600)]
    )
    await agent.run(PROMPT)


PROGRAM = (work,)


def start(folder):
    world = model(), server()
    return lambda service: asyncio.run(work(*world))
