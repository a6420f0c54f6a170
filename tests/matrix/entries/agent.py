"""An agent's tool call. The frameworks share what the tables ask about, so one stands for all."""

import asyncio

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from lameduck.pydantic_ai import LameduckDurability
from tests.matrix.entries.async_step import AsyncStep
from tests.matrix.entries.base import CALL, NEED, OK


async def respond(messages, _):
    """Calls the tool, and then repeats any error that it was told."""
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("create", {})])
    told = messages[-1].parts[0]
    return ModelResponse([TextPart(OK if told.outcome == "success" else f"told {told.content}")])


class AgentCall(AsyncStep):
    async def _do(self, work, actions):
        answer = OK
        async with self.guard.run(work) as run:
            for number, action in enumerate(actions):
                if action == CALL:
                    options = {"tools": [self.declare()], "capabilities": [LameduckDurability()]}
                    answer = (
                        await Agent(FunctionModel(respond), **options).run(f"{number}")
                    ).output
                elif action == NEED:
                    await run.need({self.capability: 1})
                else:
                    await asyncio.to_thread(action)
        return answer
