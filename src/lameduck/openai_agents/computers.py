"""A computer whose every action is a step."""

from dataclasses import replace
from functools import partial, wraps
from typing import Any

from agents import AsyncComputer, ComputerTool, resolve_computer

from lameduck.errors import NothingHappened
from lameduck.openai_agents.local_tools import make
from lameduck.openai_agents.runner import RunnerRun
from lameduck.runs.agents.replies import AgentTool

_ACTS = AgentTool("computer", is_built_in=True)
_LOOKS = AgentTool("screenshot", read_only=True, is_built_in=True)


async def guard_computer(run: RunnerRun, tool: ComputerTool[Any]) -> ComputerTool[Any]:
    computer = await resolve_computer(tool=tool, run_context=run.context)
    methods: dict[str, Any] = {
        name: staticmethod(_as_step(run, name, getattr(computer, name)))
        for name in AsyncComputer.__abstractmethods__
    }
    methods |= {"environment": computer.environment, "dimensions": computer.dimensions}
    return replace(tool, computer=type("GuardedComputer", (AsyncComputer,), methods)())


def _as_step(run: RunnerRun, name: str, method: Any) -> Any:
    tool = _LOOKS if name == "screenshot" else _ACTS

    def on_this_screen(*args: Any, **kwargs: Any) -> Any:
        if tool is _ACTS and run.opened.answered_before(run.opened.turn.number):
            # So the model is shown the screen of now, and aims again.
            raise NothingHappened("The screen may have changed while the run was stopped.")
        return method(*args, **kwargs)

    @wraps(method)  # The SDK passes only the keywords that the signature has.
    async def act(*args: Any, **kwargs: Any) -> Any:
        reply = await make(run, tool, partial(on_this_screen, *args, **kwargs), [name, *args])
        if reply.cause and not isinstance(reply.cause, NothingHappened):
            raise reply.cause  # It ends the agent. Resumed, that goes on from a new screenshot.
        if reply.error and tool is _LOOKS:
            return await act()
        return reply.value

    return act
