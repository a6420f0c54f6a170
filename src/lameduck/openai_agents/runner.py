"""One ``Runner.run``: its conversation, and the history that it starts from."""

import asyncio
import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from agents import Model, ModelResponse, RunConfig
from agents.usage import Usage
from pydantic_core import to_json

from lameduck.effects.awaiting import drive
from lameduck.openai_agents import memories
from lameduck.runs.agents import approvals, opening, prompts
from lameduck.runs.agents.conversations import AskedCall, Conversation
from lameduck.runs.agents.prompts import Said
from lameduck.runs.session import Session

tool_of: ContextVar["RunnerRun | None"] = ContextVar("lameduck.openai_agents.tool", default=None)
"""The run whose tool is being called."""


def given_to_runner() -> tuple[RunConfig | None, Any]:
    """Its config and session. The SDK passes these to nothing of ours before the first request."""
    frame = inspect.currentframe()
    while frame:
        names = frame.f_code.co_varnames + frame.f_code.co_cellvars
        if "run_config" in names and "session" in names:
            given = frame.f_locals
            if isinstance(given.get("run_config"), RunConfig):
                return given["run_config"], given.get("session")
        frame = frame.f_back
    return None, None


class RunnerRun:
    """One ``Runner.run``, through all of its handoffs."""

    def __init__(self, session: Session, context: Any, config: RunConfig, memory: Any) -> None:
        self.session, self.context, self.config = session, context, config
        outer = tool_of.get()
        self.fallbacks: Sequence[str | Model] = outer.fallbacks if outer else ()
        self.conversation: Conversation | None = None
        self.opening = asyncio.Lock()
        self.memory = memory
        """The SDK's own session, which keeps a history between runs."""
        self.before_earlier_try: list[Any] | None = None
        """The input up to the prompt, if a session has added to it what an earlier try left."""
        self.tools: dict[str, Any] = {}
        """The guarded function tools of all its agents so far, by name."""
        self.answers: list[list[Any]] = []
        self._has_begun = False

    @property
    def opened(self) -> Conversation:
        assert self.conversation is not None
        return self.conversation

    async def open(self, items: list[Any]) -> Conversation:
        conversation = await self._open(items)
        # A run that begins with a call's output was resumed, even if that call was rejected.
        await self._carry_over(items[-1].get("call_id") if items else None)
        self._has_begun = True
        return conversation

    async def _carry_over(self, call_id: str | None) -> None:
        def is_paused(calls: list[AskedCall]) -> bool:
            return any(call.id == call_id for call in calls)

        if call_id and not self._has_begun:
            await drive(approvals.carry_over(self.opened, _asked_in, is_paused))
            self._has_begun = True

    async def _open(self, items: list[Any]) -> Conversation:
        if self.conversation is None:
            said = [*map(_said, items)]
            opened = opening.open_conversation(self.session, said, _said_in)
            self.conversation, earlier = await drive(opened)
            if earlier:
                self.before_earlier_try = items[: earlier.answers.start]
            if self.memory is not None:
                await memories.prepare(self.session, self.memory, items, earlier)
        return self.conversation

    async def of_call(self, call_id: str) -> Conversation:
        return self.opened if self._has_begun else await self.after_approval(call_id)

    async def after_approval(self, call_id: str | None = None) -> Conversation:
        """It was resumed from a ``RunState``, so a call comes before any turn."""
        answers = {"role": "assistant", "content": f"({self.context.usage.requests} turns)"}
        async with self.opening:
            conversation = await self._open([*self.context.turn_input, answers])
            await self._carry_over(call_id)
            return conversation

    def answered(self, output: list[Any]) -> None:
        if self.before_earlier_try is not None:
            self.answers.append(ModelResponse(output, Usage(), None).to_input_items())

    def without_earlier_try(self, items: list[Any]) -> list[Any]:
        """Built afresh, since the SDK merges and reorders items that come twice."""
        if self.before_earlier_try is None:
            return items
        outputs = {
            one.get("call_id"): one for one in items if one.get("type", "").endswith("_output")
        }
        rebuilt = list(self.before_earlier_try)
        for answer in self.answers:
            rebuilt += answer
            rebuilt += [
                outputs[one["call_id"]] for one in answer if one.get("call_id", "") in outputs
            ]
        return rebuilt


def _asked_in(answer: dict[str, Any]) -> list[AskedCall]:
    """The calls of functions come first, since only they have places in a turn."""
    calls = [one for one in answer["output"] if "call_id" in one]
    calls.sort(key=lambda one: one["type"] != "function_call")
    return [AskedCall.parsed(c["call_id"], c.get("name", ""), c.get("arguments")) for c in calls]


def _said_in(answer: dict[str, Any]) -> list[Said]:
    return [*map(_said, answer["output"])]


def _said(item: Any) -> Said:
    fields = item if isinstance(item, dict) else item.model_dump()
    if fields.get("type") == "function_call":
        call = AskedCall.parsed(fields.get("call_id"), fields["name"], fields["arguments"])
        return prompts.by_model("", [call])
    content = fields.get("content")
    if fields.get("role") == "assistant":
        parts = (
            [content] if isinstance(content, str) else [p.get("text", "") for p in content or ()]
        )
        return prompts.by_model("".join(parts), ())
    text = content if isinstance(content, str) else to_json(content).decode()
    return Said("user" if fields.get("role") == "user" else "other", text)
