"""The tools other than functions that the SDK calls in this process: shells, editors and such."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import ApplyPatchTool, CustomTool, LocalShellTool, ShellTool
from pydantic_core import to_jsonable_python

from lameduck.effects.awaiting import drive
from lameduck.openai_agents.runner import RunnerRun
from lameduck.runs.agents import tool_calls
from lameduck.runs.agents.conversations import AskedCall
from lameduck.runs.agents.replies import AgentTool, ToolReply, error_text

_EDITS = ("create_file", "update_file", "delete_file")


def guard_local(run: RunnerRun, tool: Any) -> Any:
    """Any other tool is run by the model's vendor, as part of the turn."""
    guarded, step = copy.copy(tool), partial(_step, run, tool.name)
    if isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
        guarded.executor = partial(step, tool.executor, lambda request: request.data.action)
    elif isinstance(tool, CustomTool):
        guarded.on_invoke_tool = partial(step, tool.on_invoke_tool, lambda _, text: text)
    elif isinstance(tool, ApplyPatchTool):
        edits = {name: partial(step, getattr(tool.editor, name), _edit) for name in _EDITS}
        guarded.editor = SimpleNamespace(**edits)
    else:
        return tool
    return guarded


def _edit(operation: Any) -> list[str]:
    return [operation.type, operation.path, operation.diff]


async def _step(
    run: RunnerRun, name: str, function: Any, asked_for: Callable[..., Any], *args: Any
) -> Any:
    """The SDK gives an error to the model. After a stop, the next turn raises that."""
    tool = AgentTool(name, is_built_in=True)
    reply = await make(run, tool, partial(function, *args), asked_for(*args))
    if reply.error is not None:
        raise RuntimeError(reply.error)
    return reply.value


async def make(
    run: RunnerRun, tool: AgentTool, function: Callable[[], Any], given: Any
) -> ToolReply:
    async def invoke() -> ToolReply:
        try:
            value = function()
            return ToolReply(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            return ToolReply(error=error_text(error), cause=error)

    asked = AskedCall(None, tool.name, {"input": to_jsonable_python(given)})
    conversation = run.conversation or await run.after_approval()
    return await drive(tool_calls.make(conversation, asked, tool, invoke))
