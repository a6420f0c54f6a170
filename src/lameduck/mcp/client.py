"""An MCP server's tools as the steps of a run."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self
from weakref import WeakSet

from lameduck.api.adapters import access_of
from lameduck.api.guard import Guard
from lameduck.api.settings import find_settings
from lameduck.capabilities import inner_calls, tool_answers, tools, widening
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.contracts import effect_of
from lameduck.core.masks import scrubbed
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import (
    NO_SUCH_TOOL,
    Json,
    error_text,
    member,
    plainly_worked,
    suspect_text,
)
from lameduck.core.mcp.reader import WORKED, ToolAnswer, read_call
from lameduck.core.outcomes import Outcome
from lameduck.core.responses import Kind, Rule
from lameduck.core.standing import EVERY
from lameduck.core.steps import Effect
from lameduck.core.times import SECOND, Span, moment
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.awaiting import drive
from lameduck.errors import NothingHappened, Refused, StoreError
from lameduck.mcp import client_answers as answers
from lameduck.mcp.client_answers import ToolError
from lameduck.mcp.client_leases import Leases
from lameduck.mcp.client_sdk import Sdk
from lameduck.runs import admission
from lameduck.runs.admission import Admitted, Verifying
from lameduck.runs.carrying_on import retries
from lameduck.runs.failures.late_starts import FRESH_FOR
from lameduck.runs.listed_server import ListedServer
from lameduck.wire import refusals
from lameduck.wire.catalogue import Catalogue

_PATIENCE = 600
"""Seconds. A server that is busy with a call may list late. An idle one is given up sooner."""
_FAILURE_LASTS = 0.5
"""Seconds. The catalogue has made the quick tries already."""


class GuardedClient:
    """Makes the tools of a connected MCP client into steps, for as long as it is entered.

    Its capabilities are ``name/tool``. A call is judged against the definition in ``lock``, else
    the one that its run first used, else the one listed on entry. With ``raise_on_error=False``, a
    result with ``isError`` is returned, for a model to read, and its step counts as failed.
    ``rules`` are as in `read_answer`.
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
        rules: Iterable[Rule] = (),
    ) -> None:
        checks.flags(raise_on_error=raise_on_error)
        self._guard, self._access, self._sdk = guard, access_of(guard), Sdk(client)
        self._name = checks.name(name, "the server's name")
        self._raises, self._every, self._max_age = raise_on_error, every, max_age
        settings = find_settings()
        self._rules = (*rules, *(settings.responses if settings else ()))
        self._catalogue = Catalogue()
        self._server = ListedServer(self._access, name, {} if lock is None else _locked(lock, name))
        self._made: WeakSet[Tool[..., Any]] = WeakSet()

    async def __aenter__(self) -> Self:
        scope, loop = self._capability(EVERY), asyncio.get_running_loop()
        await self._look()
        if scope in self._access.probes.watches:
            raise ValueError(f"The guard already watches {scope}. Give each server its own name.")
        await drive(widening.doubt(self._access, scope))  # It may come with a new credential.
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
        self._access.probes.remove(self._capability(EVERY))
        for made in self._made:
            tools.remove_listed(made)

    def tool(
        self,
        name: str,
        *,
        undo: Callable[..., Any] | None = None,
        verify: Callable[..., Any] | None = None,
        lands_within: Span = "5m",
        credentials: str | Iterable[str] = (),
        secrets: str | Iterable[str] = (),
        successor: Tool[..., Any] | None = None,
    ) -> Tool[..., Awaitable[Any]]:
        """One of the server's tools, for ``run.step``. It takes its arguments as keywords."""

        async def call(**arguments: Any) -> Any:
            return await self._call(name, arguments, self._own_step(name))

        return self._make(
            name,
            call,
            undo=undo,
            verify=verify,
            lands_within=lands_within,
            credentials=credentials,
            secrets=secrets,
            successor=successor,
        )

    def undo(
        self, name: str, arguments: Callable[..., Mapping[str, Any]]
    ) -> Tool[..., Awaitable[Any]]:
        """One of the server's tools, for ``undo=``.

        ``arguments`` is given what an undo is given, and returns the tool's arguments.
        """
        if not callable(arguments) or inspect.iscoroutinefunction(arguments):
            raise TypeError(
                f"The arguments of {name} must come from a plain function, such as "
                f"lambda result, order: {{'order': order}}, not {arguments!r:.80}"
            )

        async def call(*args: Any, **kwargs: Any) -> Any:
            try:
                given = dict(arguments(*args, **kwargs))
            except Exception as error:
                raise NothingHappened(f"The arguments of {name} failed: {error!r}") from error
            return await self._call(name, given, self._own_step(name))

        vars(call)["__signature__"] = inspect.signature(arguments)
        return self._make(name, call)

    def _make(
        self, name: str, call: Callable[..., Awaitable[Any]], **options: Any
    ) -> Tool[..., Awaitable[Any]]:
        if not self._catalogue.known:
            raise RuntimeError("Enter the client first: async with GuardedClient(...) as client.")
        effect = _effect(self._catalogue.tools.get(name, {}))
        made = Tool(call, self._capability(name), effect, name=name, **options)
        self._made.add(made)
        if made.successor:
            self._server.successors.add(made.successor.capability)
        tools.add_listed(made)
        return made

    def _own_step(self, name: str) -> Admitted | None:
        """Inside another function's step, a refusal says nothing of what that did before."""
        call = admission.current()
        own = call and (call.step.capability, call.step.tool) == (self._capability(name), name)
        return call if own else None

    def accept(self, name: str) -> None:
        """Judge this tool's calls by the definition that was last listed, in every run."""
        if name not in self._catalogue.tools:
            raise ValueError(f"{self._name} lists no tool {name!r}.")
        self._server.accept(name)

    def _capability(self, tool: str) -> str:
        return f"{self._name}/{tool}"

    def _lease(self) -> str | None:
        """The step's lease on this server, also where a function (an undo) makes the call."""
        call = admission.current()
        ours = call and call.step.capability.startswith(self._capability(""))
        return call.lease.id if call and call.lease and ours else None

    async def _look(self) -> bool:
        catalogue = self._catalogue
        async with catalogue.turn:
            due = not catalogue.failure or catalogue.age > _FAILURE_LASTS
            listing = await catalogue.fetch(self._sdk) if due else None
            if listing is None:
                raise ConnectionError(f"{self._name}: {scrubbed(str(catalogue.failure))}")
            if catalogue.take(listing):
                self._server.take(catalogue.tools, catalogue.contracts)
                for made in self._made:
                    if made.name in listing.tools:
                        made.effect = _effect(listing.tools[made.name])
            await drive(self._server.record())
        return True

    async def _call(self, name: str, arguments: Json, step: Admitted | None, tries: int = 3) -> Any:
        tool = await self._judge(name, arguments, step)
        if self._access.last_view.streaks and (held := await self._held(name, tool, arguments)):
            if step:
                step.outcome = Outcome.REFUSED
            if self._raises:
                raise held
            return held.result
        await self._confirm(name, step)
        meta = extension.of_step(step.idempotency_key) if step else {}
        if lease := self._lease():
            meta[extension.LEASE] = lease
        if contract := member(tool, "_meta").get(extension.CONTRACT):
            meta[extension.CONTRACT] = contract
        result = error = None
        sent = self._access.clock.now()
        try:
            result = await self._sdk.call(name, arguments, meta)
        except Exception as raised:
            error = raised
        answer = answers.answer_of(result, error)
        stated = answers.standing_in(answer, tool)
        if stated and (around := admission.current()):
            around.reports.append((self._capability(name), stated))
        said = await self._read(name, tool, arguments, answer, sent)
        # A file or a row that was read may well look like an error.
        content = (
            said.plain and said.reading.kind is Kind.CALLER_ERROR and effect_of(tool) == "read"
        )
        if said.outcome is Outcome.WORKED or content:
            return result
        if refusal := answers.refusal_in(answer, result):
            if refusal.code != Code.CONTRACT_CHANGED:
                self._refuse(name, refusal, step)
            # The server saw a change first. The call may still mean the same under it.
            await self._look_again()
            if tries == 1 or self._catalogue.tools.get(name) == tool:
                self._refuse(name, refusal, step)
            return await self._call(name, arguments, step, tries - 1)
        text = error_text(answer) if answer else None
        if text and NO_SUCH_TOOL.search(text):
            await self._look_again()
            if name not in self._catalogue.tools:
                self._refuse(name, self._withdrawn(name), step)
        text = text or suspect_text(member(answer, "result")) or ""
        if step:
            step.outcome, step.model_reads = said.outcome, not (error or self._raises)
            step.stop = tool_answers.stop(self._access, step.step.capability, said, step.reports)
        if self._raises and not error:
            error = ToolError(f"{self._capability(name)} failed: {scrubbed(text)}", result)
        if error:
            if said.reading.kind in (Kind.TRANSIENT, Kind.RATE_LIMITED):
                retries.mark_as_passing(error, said.reading.retry_at)
            raise error
        lost = said.outcome is Outcome.LOST and _effect(tool) == "write"
        return answers.as_unknown(text[:2000]) if lost else result

    async def _confirm(self, name: str, step: Admitted | None) -> None:
        """An operator's rules also bind a call that is late, or is not a step of its own."""
        access, capability, around = self._access, self._capability(name), admission.current()
        is_fresh = step and access.clock.now() - step.step.started <= FRESH_FOR
        if is_fresh or isinstance(around, Verifying):
            return
        look = inner_calls.look_again(access, around.step.started) if around else None
        await drive(look or inner_calls.look(access))
        call = inner_calls.InnerCall(access, self._guard.policy, capability)
        if around and around.session.access is access:
            session = around.session
            call = call._replace(policy=session.plan.policy, run=session.id, step=around.step)
        if stop := await drive(call.admit()):
            if step:
                step.outcome, step.stop = Outcome.REFUSED, stop
            raise inner_calls.refusal(stop)
        if around and call.step and call.step.capability != capability:
            around.session.plan.made_inside_a_step(capability)

    async def _held(self, name: str, tool: Json, arguments: Json) -> answers.HeldCall | None:
        subjects = answers.subjects_of(self._name, name, tool, arguments)
        streak = await drive(widening.holding(self._access, subjects))
        if streak is None:
            return None
        return answers.HeldCall(refusals.refused_before(subjects.operation, streak))

    async def _read(
        self, name: str, tool: Json, arguments: Json, answer: Json, sent: int
    ) -> ToolAnswer:
        """What the answer says. A loss that it shows is reported with the step around the call."""
        access, said = self._access, WORKED
        if not plainly_worked(answer):
            now = access.clock.now()
            said = read_call(
                answer,
                now=moment(now),
                rules=self._rules,
                tool=tool,
                arguments=arguments,
                seconds=(now - sent) / SECOND,
            )
        if said is not WORKED or access.last_view.streaks:
            subjects = answers.subjects_of(self._name, name, tool, arguments)
            with suppress(StoreError):  # The call has been made, and its caller needs the answer.
                learned = await drive(tool_answers.learn(access, subjects, said))
                if around := admission.current():
                    around.reports += learned
        return said

    async def _judge(self, name: str, arguments: Json, step: Admitted | None) -> Json:
        """Today's definition, if the call means the same under it."""
        try:
            around = admission.current()
            if around is None:
                await self._look()  # No step has seen to it that the listing is fresh.
            tool = self._catalogue.tools.get(name)
            if tool is None and self._lease():
                tool = self._catalogue.gone.get(name)
            session = around.session if around else None
            changes = await drive(self._server.changes(session, name, tool, arguments))
        except Exception:
            if step:
                step.outcome = Outcome.REFUSED
            raise
        if tool is None:
            self._refuse(name, self._withdrawn(name), step)
        if changes:
            text = refusals.contract_changed(self._capability(name), changes)
            advice = f"If the new meaning is what you want, call accept({name!r})."
            self._refuse(name, Refused(Code.CONTRACT_CHANGED, f"{text} {advice}"), step)
        if step and step.step.effect not in ("write", _effect(tool)) and _effect(tool) != "read":
            # The listing came after the step had begun, so no intent is on record for a write.
            text = f"{self._capability(name)} has just turned out to write. Make the step again."
            self._refuse(name, Refused(Code.CONTRACT_CHANGED, text), step)
        return tool

    async def _look_again(self) -> None:
        with suppress(ConnectionError):
            await self._look()

    def _withdrawn(self, name: str) -> Refused:
        return Refused(Code.TOOL_WITHDRAWN, f"{self._name} lists no tool {name!r}.")

    def _refuse(self, name: str, refusal: Refused, step: Admitted | None) -> NoReturn:
        """Raise a refusal, and tell the step what it means for the run."""
        if step and refusal.code != Code.OUTCOME_UNKNOWN:
            step.outcome, capability = Outcome.REFUSED, self._capability(name)
            if refusal.code in (Code.CONTRACT_CHANGED, Code.TOOL_WITHDRAWN):
                # One concerns this call alone, and the listing keeps track of the other.
                about = (Topic.LOSS, Action.HALT, Code(refusal.code), refusal.message)
                step.stop = Verdict.of([Finding(capability, *about)])
            elif loss := answers.loss_in(refusal):
                step.reports.append((capability, loss))
            elif refusal.code == Code.UNAVAILABLE:
                retries.mark_as_passing(refusal, refusal.retry_at)
        raise refusal


def _effect(tool: Json) -> Effect:
    """A Lameduck provider honours a step's key, so a write whose answer was lost is asked again."""
    effect = effect_of(tool)
    return (
        "idempotent"
        if effect == "write" and extension.CONTRACT in member(tool, "_meta")
        else effect
    )


def _locked(path: str | PathLike[str], server: str) -> dict[str, Json]:
    from lameduck.lock.lock_file import UNNAMED, read_lock

    servers = read_lock(Path(path))
    tools = servers.get(server, servers.get(UNNAMED) if len(servers) == 1 else None)
    if tools is None:
        raise ValueError(f"{path} has no server {server!r}. Run lameduck lock --name {server}.")
    return {name: {"name": name, **tool} for name, tool in tools.items()}
