"""An MCP server's tools as the steps of a run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self
from weakref import WeakSet

from lameduck.api.guard import Guard
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.contracts import compare_call, effect_of
from lameduck.core.masks import scrubbed
from lameduck.core.relay import Fate
from lameduck.core.standing import EVERY
from lameduck.core.steps import Effect
from lameduck.core.times import Span
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.errors import Refused
from lameduck.flows.awaiting import drive
from lameduck.flows.effects import context
from lameduck.flows.session import Attempt
from lameduck.flows.tools import Tool
from lameduck.mcp import client_answers as answers
from lameduck.mcp import refusals, signals
from lameduck.mcp.catalogue import Catalogue
from lameduck.mcp.client_answers import ToolError
from lameduck.mcp.client_leases import Leases
from lameduck.mcp.client_memory import Memory
from lameduck.mcp.client_sdk import Sdk
from lameduck.mcp.frames import Json, member

_PATIENCE = 600
"""Seconds. A server that is busy with a call may list late. An idle one is given up sooner."""
_FAILURE_LASTS = 0.5
"""Seconds. The catalogue has made the quick tries already."""


class GuardedClient:
    """Makes the tools of a connected MCP client into steps, for as long as it is entered.

    Its capabilities are ``name/tool``. A call is judged against the definition in ``lock``, else
    the one that its run first used, else the one listed on entry. With ``raise_on_error=False``, a
    result with ``isError`` is returned, and its step counts as done.
    """

    def __init__(
        self,
        guard: Guard,
        client: Any,
        *,
        name: str,
        lock: str | PathLike[str] | None = None,
        raise_on_error: bool = True,
        every: Span = "30s",
        max_age: Span = "1s",
    ) -> None:
        self._guard, self._access, self._sdk = guard, guard._access, Sdk(client)
        self._name = checks.name(name, "the server's name")
        self._raises, self._every, self._max_age = raise_on_error, every, max_age
        self._catalogue = Catalogue()
        self._memory = Memory(self._access, name, None if lock is None else Path(lock))
        self._made: WeakSet[Tool[..., Any]] = WeakSet()

    async def __aenter__(self) -> Self:
        scope, loop = self._capability(EVERY), asyncio.get_running_loop()
        await self._look()
        if scope in self._access.watches:
            raise ValueError(f"The guard already watches {scope}. Give each server its own name.")
        self._guard.watch(
            scope,
            lambda: asyncio.run_coroutine_threadsafe(self._look(), loop).result(_PATIENCE),
            every=self._every,
            max_age=self._max_age,
            timeout=_PATIENCE,
        )
        self._guard.lease_from(scope, Leases(self._sdk, self._catalogue, self._name))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._access.lessors.pop(self._capability(EVERY), None)
        self._access.watches.pop(self._capability(EVERY), None)
        self._access.failing.pop(self._capability(EVERY), None)

    def tool(
        self,
        name: str,
        *,
        undo: Callable[..., Any] | None = None,
        verify: Callable[..., Any] | None = None,
        lands_within: Span = "5m",
    ) -> Tool[..., Awaitable[Any]]:
        """One of the server's tools, for ``run.step``. It takes its arguments as keywords."""

        async def call(**arguments: Any) -> Any:
            attempt = context.get()
            # Inside another function's step, a refusal says nothing of what that did before.
            own = attempt and (attempt.capability, attempt.step.tool) == (made.capability, name)
            return await self._call(name, arguments, attempt if own else None)

        if not self._catalogue.known:
            raise RuntimeError("Enter the client first: async with GuardedClient(...) as client.")
        effect = _effect(self._catalogue.tools.get(name, {}))
        made = Tool(call, self._capability(name), effect, undo, verify, lands_within, name)
        self._made.add(made)
        return made

    def accept(self, name: str) -> None:
        """Judge this tool's calls by the definition that was last listed, in every run."""
        if name not in self._catalogue.tools:
            raise ValueError(f"{self._name} lists no tool {name!r}.")
        self._memory.accept(name)

    def _capability(self, tool: str) -> str:
        return f"{self._name}/{tool}"

    def _lease(self) -> str | None:
        """The step's lease on this server, also where a function (an undo) makes the call."""
        attempt: Attempt | None = context.get()
        ours = attempt and attempt.capability.startswith(self._capability(""))
        return attempt.lease if attempt and ours else None

    async def _look(self) -> bool:
        catalogue = self._catalogue
        async with catalogue.turn:
            due = not catalogue.failure or catalogue.age > _FAILURE_LASTS
            listing = await catalogue.fetch(self._sdk) if due else None
            if listing is None:
                raise ConnectionError(f"{self._name}: {scrubbed(str(catalogue.failure))}")
            if catalogue.take(listing):
                self._memory.take(catalogue)
                for made in self._made:
                    if made.name in listing.tools:
                        made.effect = _effect(listing.tools[made.name])
            await drive(self._memory.record())
        return True

    async def _call(self, name: str, arguments: Json, step: Attempt | None, tries: int = 3) -> Any:
        tool = await self._judge(name, arguments, step)
        meta = {signals.IDEMPOTENCY_KEY: step.idempotency_key} if step else {}
        if lease := self._lease():
            meta[signals.LEASE] = lease
        if contract := member(tool, "_meta").get(signals.CONTRACT):
            meta[signals.CONTRACT] = contract
        result = error = None
        try:
            result = await self._sdk.call(name, arguments, meta)
        except Exception as raised:
            error = raised
        answer = answers.answer_of(result, error)
        stated = answers.standing_in(answer, tool, self._access.clock.now())
        if stated and (attempt := context.get()):
            attempt.reports.append((self._capability(name), stated))
        if signals.fate(answer) is Fate.DONE:
            return result
        if refusal := answers.refusal_in(answer, result):
            if refusal.code != Code.CONTRACT_CHANGED:
                self._refuse(name, refusal, step)
            # The server saw a change first. The call may still mean the same under it.
            await self._look_again()
            if tries == 1 or self._catalogue.tools.get(name) == tool:
                self._refuse(name, refusal, step)
            return await self._call(name, arguments, step, tries - 1)
        text = signals.error_text(answer) if answer else None
        if text and signals.NO_SUCH_TOOL.search(text):
            await self._look_again()
            if name not in self._catalogue.tools:
                self._refuse(name, self._withdrawn(name), step)
        limited = error and stated
        if step and (limited or (text and answers.turned_away(tool, arguments, text))):
            step.witness = _nothing_happened
        if error:
            raise error
        if self._raises:
            raise ToolError(f"{self._capability(name)} failed: {scrubbed(text or '')}", result)
        return result

    async def _judge(self, name: str, arguments: Json, step: Attempt | None) -> Json:
        """Today's definition, if the call means the same under it."""
        try:
            attempt = context.get()
            if attempt is None:
                await self._look()  # No step has seen to it that the listing is fresh.
            old = await drive(self._memory.baseline(attempt and attempt.session, name))
        except Exception:
            if step:
                step.witness = _nothing_happened
            raise
        tool = self._catalogue.tools.get(name)
        if tool is None and self._lease():
            tool = self._catalogue.gone.get(name)
        if tool is None:
            self._refuse(name, self._withdrawn(name), step)
        if old and old is not tool:
            # The SDK checks a result against the latest listing, so no old schema rejects it.
            before, after = ({**one, "outputSchema": None} for one in (old, tool))
            if changes := compare_call(before, after, arguments):
                text = refusals.contract_changed(self._capability(name), changes)
                advice = f"If the new meaning is what you want, call accept({name!r})."
                self._refuse(name, Refused(Code.CONTRACT_CHANGED, f"{text} {advice}"), step)
        return tool

    async def _look_again(self) -> None:
        with suppress(ConnectionError):
            await self._look()

    def _withdrawn(self, name: str) -> Refused:
        return Refused(Code.TOOL_WITHDRAWN, f"{self._name} lists no tool {name!r}.")

    def _refuse(self, name: str, refusal: Refused, step: Attempt | None) -> NoReturn:
        """Raise a refusal, and tell the step what it means for the run."""
        if step and refusal.code != Code.OUTCOME_UNKNOWN:
            step.witness, capability = _nothing_happened, self._capability(name)
            if refusal.code in (Code.CONTRACT_CHANGED, Code.TOOL_WITHDRAWN):
                # One concerns this call alone, and the listing keeps track of the other.
                about = (Topic.LOSS, Action.HALT, Code(refusal.code), refusal.message)
                step.stop = Verdict.of([Finding(capability, *about)])
            elif loss := answers.loss_in(refusal):
                step.reports.append((capability, loss))
        raise refusal


def _effect(tool: Json) -> Effect:
    """A Lameduck provider honours a step's key, so a write whose answer was lost is asked again."""
    effect = effect_of(tool)
    return (
        "idempotent" if effect == "write" and signals.CONTRACT in member(tool, "_meta") else effect
    )


def _nothing_happened(_error: BaseException) -> bool:
    return True
