"""LangChain's agent, which is a LangGraph graph. By default a function's error ends the run."""

from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain.mcp import MCPAdapter

import lameduck
from examples.recipes import crm


async def over_mcp(model, prompt: str, *server: str) -> str:
    async with MCPAdapter(StdioTransport(**crm.proxied(*server), keep_alive=False)) as adapter:
        agent = create_agent(model, await adapter.list_tools())
        return (await agent.ainvoke({"messages": prompt}))["messages"][-1].text


def tell(error: Exception, request) -> str | None:
    return str(error) if isinstance(error, lameduck.Refused) else None


async def with_functions(model, prompt: str, run_id: str) -> str:
    async def create_contact(email: str) -> str:
        """Add a contact."""
        return await run.step(f"create_contact {email}", crm.create_contact, email)

    async def create_person(email: str) -> str:
        """Add a person."""
        return await run.step(f"create_person {email}", crm.create_person, email)

    tools = [create_contact, create_person]
    async with lameduck.Guard().run(run_id) as run:
        agent = create_agent(model, tools, middleware=[ToolErrorMiddleware(tell)])
        return (await agent.ainvoke({"messages": prompt}))["messages"][-1].text
