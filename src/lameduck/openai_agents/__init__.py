"""Guards an agent of the OpenAI Agents SDK: ``Runner.run(guarded(agent), prompt)``.

The SDK has no hook around a model's turn or a tool's call. It does ask an agent for its tools and
its model before each turn, so a guarded agent answers with ones that make steps.
"""

import copy
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

from agents import Agent, Handoff, Model, UserError

from lameduck.openai_agents.models import GuardedModel
from lameduck.openai_agents.runner import RunnerRun, given_to_runner
from lameduck.openai_agents.tools import GuardedTools
from lameduck.runs import around
from lameduck.runs.agents.conversations import session_for

__all__ = ["guarded"]

A = TypeVar("A", bound=Agent[Any])

_turn: ContextVar[GuardedModel | None] = ContextVar("lameduck.openai_agents", default=None)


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
        agent.__class__ = _guarded_class(type(agent))  # type: ignore[arg-type]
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
def _guarded_class(kind: type) -> type:
    return type(kind.__name__, (_Guarded, kind), {})


class _Guarded(Agent[Any]):
    @property
    def model(self) -> Any:
        turn = _turn.get()
        current = turn and turn.agent is self and turn.run.session is around.session()
        return turn.model if turn and current else vars(self)["model"]

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model

    def _uses_implicit_model_settings(self) -> bool:
        """A model that was given by name keeps the defaults for that name."""
        swapped = self.model is not vars(self)["model"]
        by_name = not isinstance(vars(self)["model"], Model)
        return not (swapped and by_name) and super()._uses_implicit_model_settings()

    def clone(self, **kwargs: Any) -> Any:
        token = _turn.set(None)
        try:
            return super().clone(**kwargs)
        finally:
            _turn.reset(token)

    async def get_all_tools(self, run_context: Any) -> list[Any]:
        tools, session = await super().get_all_tools(run_context), around.session()
        run = session.active.agents.get(run_context) if session else None
        if (run := run or self._start(run_context)) is None:
            return tools
        _adopt_others(self)
        guarded_tools = GuardedTools(self, run, tools)
        _turn.set(GuardedModel(guarded_tools))
        return [*map(guarded_tools.guard, tools)]

    def _start(self, run_context: Any) -> RunnerRun | None:
        """None if a saved state is only being loaded, or an adopted agent works outside a run."""
        config, memory = given_to_runner()
        fallbacks = vars(self).get("_lameduck_fallbacks")
        if config is None or (fallbacks is None and around.session() is None):
            return None
        session = session_for("lameduck.openai_agents.guarded")
        if config.model is not None:
            raise UserError(
                "RunConfig(model=...) would take the place of the guarded agent's model, and its "
                "turns would not be kept. Give the model to the agent instead."
            )
        run = session.active.agents[run_context] = RunnerRun(session, run_context, config, memory)
        run.fallbacks = fallbacks or run.fallbacks
        return run

    async def get_system_prompt(self, run_context: Any) -> str | None:
        """Asked before every request, so no change in the SDK can leave a turn unguarded."""
        session = around.session()
        if session and run_context not in session.active.agents:
            raise UserError("This openai-agents is too new for Lameduck. Upgrade Lameduck.")
        return await super().get_system_prompt(run_context)
