"""The OpenAI Agents SDK. By default it hides a function's error from the model."""

from agents import Agent, RunConfig, Runner, default_tool_error_function, function_tool
from agents.mcp import MCPServerStdio

import lameduck
from examples.recipes import crm


async def over_mcp(model, prompt: str, *server: str) -> str:
    # The SDK gives up after 5 seconds, and the proxy may wait 90 for a rate limit.
    async with MCPServerStdio(crm.proxied(*server), client_session_timeout_seconds=120) as tools:
        agent = Agent(name="clerk", model=model, mcp_servers=[tools])
        config = RunConfig(tool_not_found_behavior="return_error_to_model")
        return (await Runner.run(agent, prompt, run_config=config)).final_output


def tell(context, error: Exception) -> str:
    if isinstance(error, lameduck.Refused):
        return str(error)
    return default_tool_error_function(context, error)


async def with_functions(model, prompt: str, run_id: str) -> str:
    @function_tool(failure_error_function=tell)
    async def create_contact(email: str) -> str:
        return await run.step(f"create_contact {email}", crm.create_contact, email)

    @function_tool(failure_error_function=tell)
    async def create_person(email: str) -> str:
        return await run.step(f"create_person {email}", crm.create_person, email)

    async with lameduck.Guard().run(run_id) as run:
        agent = Agent(name="clerk", model=model, tools=[create_contact, create_person])
        return (await Runner.run(agent, prompt)).final_output
