"""Guards a LangChain agent: ``create_agent(model, tools, middleware=[LameduckMiddleware()])``."""

import inspect
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langgraph.prebuilt.tool_node import ToolCallRequest

from lameduck.effects import awaiting, blocking
from lameduck.langchain.models import AsyncModelWatcher, ModelWatcher, take_turn
from lameduck.langchain.state import GuardedState, open_in
from lameduck.langchain.tools import GuardedCall
from lameduck.runs.agents.replies import ToolReply

__all__ = ["LameduckMiddleware"]


class LameduckMiddleware(AgentMiddleware[GuardedState, Any, Any]):
    """Makes each model turn and tool call of an agent a step of the run around it."""

    state_schema = GuardedState

    def before_agent(self, state: GuardedState, runtime: Any) -> dict[str, Any]:
        return blocking.drive(open_in(state))

    async def abefore_agent(self, state: GuardedState, runtime: Any) -> dict[str, Any]:
        return await awaiting.drive(open_in(state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return blocking.drive(take_turn(request, handler, ModelWatcher))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await awaiting.drive(take_turn(request, handler, AsyncModelWatcher))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        call = GuardedCall(request, handler)
        return blocking.drive(call.make(lambda: blocking.drive(call.invoke())))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        async def invoke() -> ToolReply:
            return await awaiting.drive(call.invoke())

        call = GuardedCall(request, handler)
        return await awaiting.drive(call.make(invoke))


# LangSmith would work out a hook's signature anew for each call, even when it does not trace.
for _name, _hook in vars(LameduckMiddleware).items():
    if "wrap_" in _name:
        _hook.__signature__ = inspect.signature(_hook)
