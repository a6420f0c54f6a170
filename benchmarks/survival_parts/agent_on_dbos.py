"""The agent in a DBOS workflow, through Pydantic AI's own support for it."""

import asyncio
from types import SimpleNamespace

from dbos import DBOS, _outcome
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.mcp import MCPToolset

from benchmarks.survival_parts import client, on_dbos
from benchmarks.survival_parts.agent_world import PROMPT, model, server
from benchmarks.survival_parts.plans import LOOKUP, READ


async def translated(context, call_tool, name, arguments):
    try:
        try:
            text = await call_tool(name, arguments)
            client.read(text, is_error=False)
        except ModelRetry as error:
            client.read(error.message, is_error=True)
    except TimeoutError as lost:
        if name != READ and not client.current.service.plan.lookup:
            raise client.Unknown(lost) from None
        if name == READ or await call_tool(LOOKUP, arguments) != "found":
            raise client.Unavailable(lost) from None
        return "It happened."
    return text


def program():
    shop = MCPToolset(server(), id="shop", process_tool_call=translated, init_timeout=600)
    durability = DBOSDurability(mcp_step_config=on_dbos.retries())
    agent = Agent(model(), name="order", toolsets=[shop], capabilities=[durability])

    @DBOS.workflow()
    async def work():
        await agent.run(PROMPT)

    return work


def rewind_if_refused(run):
    """For a schedule to call."""
    if isinstance(DBOS.get_workflow_status(run).error, client.Rejected):
        return on_dbos.rewind(run)
    return DBOS.retrieve_workflow(run)


_SHARED = (client.Unavailable, client.Rejected, client.Unknown, client.read, client.worth_retrying)
PROGRAM = (*_SHARED, on_dbos.retries, on_dbos.rewind, translated, program, rewind_if_refused)


def start(folder):
    async def sleep(seconds):
        client.current.service.sleep(seconds)

    _outcome.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": sleep})
    work = on_dbos.launch(folder, program)

    def begin(plan):
        return DBOS.start_workflow(work).get_result(polling_interval_sec=on_dbos.POLL)

    return on_dbos.attempts(begin, rewind_if_refused)
