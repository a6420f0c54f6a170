"""pydantic-ai. By default a second refusal in a row ends the run; a failed call does not."""

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, ToolFailed
from pydantic_ai.mcp import MCPToolset

import lameduck
from examples.recipes import crm


async def over_mcp(model, prompt: str, *server: str) -> str:
    transport = StdioTransport(**crm.proxied(*server), keep_alive=False)
    tools = MCPToolset(transport, tool_error_behavior="failed", cache_tools=False)
    return (await Agent(model, toolsets=[tools]).run(prompt)).output


async def with_functions(model, prompt: str, run_id: str) -> str:
    async def step(tool, email):
        try:
            return await run.step(f"{tool.name} {email}", tool, email)
        except lameduck.Refused as refusal:
            raise ToolFailed(str(refusal)) from refusal

    async def create_contact(email: str) -> str:
        return await step(crm.create_contact, email)

    async def create_person(email: str) -> str:
        return await step(crm.create_person, email)

    async with lameduck.Guard().run(run_id) as run:
        return (await Agent(model, tools=[create_contact, create_person]).run(prompt)).output
