"""The one tool that the proxy adds, through which the model speaks to Lameduck."""

from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from lameduck.core.codes import LOSSES, Code
from lameduck.core.leases import NOT_OFFERED
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import Json
from lameduck.core.standing import Standing
from lameduck.core.times import show_span, show_time, span
from lameduck.errors import Refused
from lameduck.proxy.client import FRESH, ProxiedClient
from lameduck.proxy.exchange import Exchange, Turn
from lameduck.runs.proxied import listings, plans
from lameduck.runs.proxied.plans import Outlook
from lameduck.wire import refusals
from lameduck.wire.frames import Frame

_MOST_SHOWN = 10
# Every turn of every conversation pays for these words. An error gives the rest.
_DESCRIPTION = (
    "Optional. plan: check that needs {tool: calls} fit quotas and deadlines. "
    "hand_off notes, resume: pass work on. Refusals say when to resolve or accept."
)
_WAITING = "A handoff of unfinished work is waiting: status shows it, resume takes it over."
_PROPERTIES: Json = {
    "action": {
        "type": "string",
        "enum": ["plan", "status", "hand_off", "resume", "resolve", "accept"],
    },
    "needs": {"type": "object"},
    "notes": {"type": "string"},
    "call": {"type": "string"},
    "happened": {"type": "boolean"},
    "tool": {"type": "string"},
}
_USAGE = (
    "plan takes `needs`, the calls still to be made by tool name, and may take "
    "`seconds_per_call`. hand_off takes `notes`. resume may take `run`. resolve takes `call` and "
    "`happened`. accept takes `tool`."
)


def definition(client: ProxiedClient, *, waiting: bool) -> Json:
    return {
        "name": client.guard,
        "description": _WAITING if waiting else _DESCRIPTION,
        "inputSchema": {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        # Leases are for programs, so the schema that a model sees leaves them out.
        **({"_meta": {extension.OFFERS_LEASES: True}} if client.offers_leases else {}),
    }


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["plan", "status", "hand_off", "resume", "resolve", "accept", "lease", "release"]
    needs: dict[str, Annotated[int, msgspec.Meta(ge=0, le=10**9)]] | None = None
    seconds_per_call: Annotated[float, msgspec.Meta(ge=0, le=10**7)] | None = None
    notes: Annotated[str, msgspec.Meta(max_length=100_000)] | None = None
    run: Annotated[str, msgspec.Meta(pattern=r"^[\w.@-]{0,200}$")] | None = None
    call: str | None = None
    happened: bool | None = None
    tool: str | None = None
    seconds: Annotated[float, msgspec.Meta(ge=0, le=10**9)] = 0
    lease: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9]{0,64}$")] | None = None


class GuardCall(Exchange):
    async def _admit(self, turn: Turn) -> Frame | None:
        async with turn:
            await self.client.refresh(self.link, FRESH)
            await self.client.reads.record()
            try:
                given = msgspec.convert(self.params.get("arguments"), _Arguments, strict=False)
                if given.action in ("lease", "release"):
                    return self._own(await self._lease(given))
                result = refusals.text_result(await self._act(given))
            except ValueError as error:
                why = f"{str(error).replace('`$.', '`')}. {_USAGE}"
                result = {**refusals.text_result(why), "isError": True}
        return self._own(result)

    async def _act(self, given: _Arguments) -> str:
        client, run = self.client, self.client.run
        match given:
            case _Arguments(action="plan", needs=dict(needs)):
                return await self._plan(needs, given.seconds_per_call or None)
            case _Arguments(action="status"):
                return await self._status()
            case _Arguments(action="hand_off"):
                handoff = await client.drive(lambda: plans.hand_off(run, given.notes or ""))
                return f"{handoff.account()}\n\n{self._how_to_resume()}"
            case _Arguments(action="resume"):
                handoff, outlook = await client.drive(lambda: plans.resume(run, given.run))
                notes = (
                    f"Its notes: {handoff.state['notes']}\n\n" if handoff.state.get("notes") else ""
                )
                done = ", ".join(step.key for step in handoff.done[-10:]) or "nothing"
                taken = f"Took over run {handoff.run}. Last done: {done}.\n\n{notes}"
                return self._verdict(outlook, taken)
            case _Arguments(action="resolve", call=str(key), happened=bool(happened)):
                await client.write(plans.resolve, key, happened)
                return "Recorded. " + ("Do not repeat it." if happened else "It can be made again.")
            case _Arguments(action="accept", tool=str(tool)):
                return await self._accept(self._listed(tool))
        wanted = {"plan": "`needs`", "resolve": "`call` and `happened`", "accept": "`tool`"}
        raise ValueError(f"The action {given.action} needs {wanted[given.action]}")

    async def _lease(self, given: _Arguments) -> Json:
        client = self.client
        if not client.offers_leases:
            raise Refused(NOT_OFFERED, "This proxy offers no leases.")
        if given.action == "release":
            await client.drive(lambda: plans.release(client.run, given.lease))
            return refusals.text_result("Released.")
        names = {tool: client.capability(tool) for tool in given.needs or {}}
        calls = {names[tool]: number for tool, number in (given.needs or {}).items()}
        await client.write(listings.reassert, calls, client.contracts)
        terms = (calls, span(given.seconds), given.lease)
        lease = await client.drive(lambda: plans.lease(client.run, *terms))
        by_tool = replace(lease, calls={tool: lease.calls[name] for tool, name in names.items()})
        promised = refusals.text_result(f"Promised for {lease.seconds:g} seconds.")
        return promised | {"_meta": {extension.LEASE: msgspec.to_builtins(by_tool)}}

    def _listed(self, tool: str) -> str:
        """The server's name for a tool, to which clients add prefixes of their own."""
        catalogue = self.client.catalogue
        names = [*catalogue.tools, *catalogue.gone]
        fits = [name for name in names if tool == name or tool.endswith((f"_{name}", f"/{name}"))]
        if not fits:
            raise ValueError(f"There is no tool {tool!r:.80}. The tools: {', '.join(names[:50])}")
        return max(fits, key=len)

    async def _plan(self, needs: dict[str, int], per_call: float | None) -> str:
        client, planned = self.client, dict[str, int]()
        for tool, calls in needs.items():
            name = client.capability(self._listed(tool))
            planned[name] = planned.get(name, 0) + calls
        await client.write(listings.reassert, planned, client.contracts)
        return self._verdict(await client.drive(lambda: plans.plan(client.run, planned, per_call)))

    def _verdict(self, outlook: Outlook, before: str = "") -> str:
        verdict, _, handoff = outlook
        if verdict and handoff:
            text = f"The plan does not fit, so do not start it.\n\n{handoff.account()}"
            raise refusals.stopped(verdict, f"{before}{text}\n\n{self._how_to_resume()}")
        return before + _summary(outlook)

    async def _status(self) -> str:
        client = self.client
        outlook, unknown = await client.drive(lambda: plans.status(client.run))
        parts = [f"Run {client.run.session.id}. {_summary(outlook)}"]
        lost = await client.read(listings.observed_losses)
        parts += [_lost(*pair) for pair in lost[:_MOST_SHOWN]]
        imposed = await client.read(listings.imposed, dict.fromkeys(client.contracts), True)
        parts += [_imposed(*pair) for pair in list(imposed.items())[:_MOST_SHOWN]]
        parts += [
            f"The call {hold.key}, sent at {show_time(hold.started)}, has an unknown outcome. "
            + refusals.how_to_resolve(client.guard, hold.key)
            for hold in unknown[:_MOST_SHOWN]
        ]
        if outlook.handoff:
            parts += [outlook.handoff.account(), self._how_to_resume()]
        return "\n\n".join(parts)

    async def _accept(self, tool: str) -> str:
        catalogue, name = self.client.catalogue, self.client.capability(tool)
        if tool not in catalogue.tools:
            raise Refused(Code.TOOL_WITHDRAWN, f"{name} is no longer listed. Do not retry.")
        if not self.client.run.observe and (pinned := catalogue.pin(tool, None)):
            raise Refused(Code.CONTRACT_CHANGED, f"Nothing was accepted. {pinned.advice}")
        today = (name, catalogue.contracts[tool], catalogue.tools[tool])
        if not await self.client.write(plans.accept, *today):
            why = f"{name} has changed again. Repeat your call to see how."
            raise Refused(Code.CONTRACT_CHANGED, why)
        return f"Calls to {name} are now judged by today's definition."

    def _how_to_resume(self) -> str:
        return (
            f'A session with this server takes it over with {self.client.guard}, action="resume".'
        )


def _summary(outlook: Outlook) -> str:
    if outlook.verdict is None:
        return 'Whether the work can be finished is unknown: no needs are declared (action="plan").'
    left = ", ".join(f"{calls} x {name}" for name, calls in outlook.left.items()) or "nothing"
    fits = "does not fit" if outlook.verdict.stops else "fits"
    return f"The plan {fits}. Left: {left}. {outlook.verdict.directive}"


def _lost(name: str, loss: Standing) -> str:
    again = f" Try again at {show_time(loss.retry_at)}." if loss.retry_at else ""
    why = f": {loss.reason}" if loss.reason else ""
    return f"{name} {LOSSES[loss.lost or Code.DENIED]}{why.rstrip('.')}.{again}"


def _imposed(name: str, standing: Standing) -> str:
    facts = [] if standing.granted else ["is revoked"]
    if standing.deadline:
        facts.append(f"has its deadline at {show_time(standing.deadline)}")
    if standing.per:
        per = show_span(span(standing.per))
        facts.append(f"has {standing.remaining} of {standing.limit} calls per {per} left")
    return f"{name} {' and '.join(facts)}."
