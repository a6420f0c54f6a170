"""Guards an agent of the OpenAI Agents SDK: ``Runner.run(guarded(agent), prompt)``.

The SDK has no hook around a model's turn or a tool's call. It does ask an agent for its tools and
its model before each turn, so a guarded agent answers with ones that make steps.
"""

import copy
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, TypeVar

from agents import Agent, ComputerTool, Handoff, Model, RunConfig, UserError

from lameduck.openai_agents import internals
from lameduck.openai_agents.computers import guard_computer
from lameduck.openai_agents.models import GuardedModel, current_turn
from lameduck.openai_agents.runner import RunnerRun, given_to_runner
from lameduck.openai_agents.tools import GuardedTools
from lameduck.runs import around
from lameduck.runs.agents.conversations import session_for

__all__ = ["guarded"]

A = TypeVar("A", bound=Agent[Any])


def guarded(agent: A, *, fallbacks: Sequence[str | Model] = ()) -> A:
    """A copy of ``agent`` whose model turns and tool calls are steps of the run around it.

    The agents that it hands off to or uses as tools are guarded too, whenever they work in a run.
    ``fallbacks`` are the models to ask, in order, when an agent's own is retired or spent.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"guarded() takes an agents.Agent, not {agent!r:.80}")
    if isinstance(fallbacks, str | Model):
        raise TypeError("Give fallbacks as a list of models.")
    root = _adopt(copy.copy(agent))
    vars(root)["_lameduck_fallbacks"] = tuple(fallbacks)
    return root


def _adopt(agent: A) -> A:
    """In place, since handoffs and agents' tools hold their agents in closures."""
    if not isinstance(agent, _Guarded):
        agent.__class__ = _guarded_class(_Guarded, type(agent))  # type: ignore[arg-type]
        _adopt_others(agent)
    return agent


def _adopt_others(agent: Agent[Any]) -> None:
    for other in (*agent.handoffs, *agent.tools):
        if isinstance(other, Handoff) and not other._agent_ref:
            if getattr(other.on_invoke_handoff, "func", None) is not _hand_over:
                other.on_invoke_handoff = partial(_hand_over, other.on_invoke_handoff)
        elif isinstance(other, Handoff) and other._agent_ref:
            other = other._agent_ref()  # type: ignore[assignment]
        if isinstance(found := getattr(other, "_agent_instance", other), Agent):
            _adopt(found)


async def _hand_over(invoke: Any, *args: Any) -> Any:
    return _adopt(await invoke(*args))


@cache
def _guarded_class(guard: type, kind: type) -> Any:
    return kind if issubclass(kind, guard) else type(kind.__name__, (guard, kind), {})


class _GuardedConfig(RunConfig):
    """Its model takes the place of every agent's. To anything but a guarded turn it is as given."""

    @property
    def model(self) -> Any:
        turn = current_turn.get()
        waiting = turn and turn.run.config is self and not turn.is_asked
        return turn.model if turn and waiting else vars(self)["model"]

    @model.setter
    def model(self, model: Any) -> None:
        turn = current_turn.get()  # A copy of the config must not keep one turn's model.
        vars(self)["model"] = turn.selected if turn and model is turn.model else model


class _Guarded(Agent[Any]):
    @property
    def model(self) -> Any:
        turn = current_turn.get()
        current = turn and turn.agent is self and turn.run.session is around.session()
        return turn.model if turn and current else vars(self)["model"]

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model

    def _uses_implicit_model_settings(self) -> bool:
        """A model that was given by name keeps the defaults for that name."""
        turn, implicit = current_turn.get(), super()._uses_implicit_model_settings()
        if turn is None or self.model is not turn.model or isinstance(turn.selected, Model):
            return implicit
        if turn.selected is vars(self)["model"]:
            return False
        turn.takes_defaults = implicit
        return implicit

    def clone(self, **kwargs: Any) -> Any:
        token = current_turn.set(None)
        try:
            return super().clone(**kwargs)
        finally:
            current_turn.reset(token)

    async def get_all_tools(self, run_context: Any) -> list[Any]:
        tools, session = await super().get_all_tools(run_context), around.session()
        run = session.active.agents.get(run_context) if session else None
        if (run := run or self._start(run_context)) is None:
            return tools
        _adopt_others(self)
        guarded_tools = GuardedTools(self, run, tools)
        current_turn.set(GuardedModel(guarded_tools))
        return [
            await guard_computer(run, tool)
            if isinstance(tool, ComputerTool)
            else guarded_tools.guard(tool)
            for tool in tools
        ]

    def _start(self, run_context: Any) -> RunnerRun | None:
        """None if a saved state is only being loaded, or an adopted agent works outside a run."""
        config, memory = given_to_runner()
        fallbacks = vars(self).get("_lameduck_fallbacks")
        if config is None or (fallbacks is None and around.session() is None):
            return None
        session = session_for("lameduck.openai_agents.guarded")
        if config.model is not None:
            config.__class__ = _guarded_class(_GuardedConfig, type(config))  # type: ignore[arg-type]
        run = session.active.agents[run_context] = RunnerRun(session, run_context, config, memory)
        run.fallbacks = fallbacks or run.fallbacks
        return run

    async def get_system_prompt(self, run_context: Any) -> str | None:
        """Asked before every request, so no change in the SDK can leave a turn unguarded."""
        session = around.session()
        if session and run_context not in session.active.agents:
            raise UserError(internals.mismatch("starts a turn in a way that it does not know"))
        return await super().get_system_prompt(run_context)
