"""A tool call on its way through the gate."""

import asyncio
import os
import shlex
from contextlib import suppress

from lameduck.core import relay as rules
from lameduck.core.codes import LOSSES, Code
from lameduck.core.contracts import effect_of
from lameduck.core.relay import Denial, Fate
from lameduck.core.standing import Standing
from lameduck.core.steps import State
from lameduck.core.times import SECOND, moment, show_time
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused, StoreError
from lameduck.flows import relay_calls, relay_listings, relay_outcomes
from lameduck.flows.admission import Ticket
from lameduck.flows.effects import Wait
from lameduck.flows.relay_calls import Blind, Call, Objection
from lameduck.mcp import frames, refusals, signals
from lameduck.mcp.exchange import Exchange, Turn
from lameduck.mcp.frames import Frame, Json, member
from lameduck.mcp.upstream import ServerError, log
from lameduck.store.relay import Hold

FRESH = 1.0
"""Seconds for which a listing is good for a write."""
_UNLISTED = 300.0
_ASK_AGAIN = "Repeat exactly this call to find out: the server will not do it twice."
_SHORTEST_WAIT = 0.02


class ToolCall(Exchange):
    tool: str
    _call: Call | None = None
    _finished = False

    async def _admit(self, turn: Turn) -> Frame | None:
        tool = self.params.get("name")
        if not isinstance(tool, str) or not isinstance(self.params.get("arguments"), dict | None):
            why = "A tool call needs a name that is a string, and arguments that are an object."
            return self._error(frames.INVALID_PARAMS, why)
        self.tool, waited = tool, 0.0
        while not self.cancelled.is_set():
            async with turn:
                wait = await self._judge()
            if wait is None:
                break
            waited += wait
            await asyncio.sleep(0)  # The timeout needs a task: see `Background.start`.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.cancelled.wait(), wait)
        if self.cancelled.is_set():
            await self._finish(Fate.NOT_DONE)
            return self._error(frames.INTERNAL_ERROR, "The call was cancelled before it was sent.")
        if self._call:
            self._call.ticket.waited = int(waited * SECOND)
            self._stamp(self._call)
        return None

    async def _judge(self) -> float | None:
        """Raises a refusal, or returns the seconds to wait before asking again, if any."""
        gate, catalogue = self.gate, self.gate.catalogue
        max_age = self._good_for()
        while True:
            await gate.refresh(self.link, max_age)
            call = self._describe()
            try:
                answer = await gate.drive(lambda: relay_calls.admit(gate.run, call))  # noqa: B023
            except StoreError as error:
                log.error("%s", error)
                if call.effect == "read" or gate.run.observe:
                    return None
                why = f"This call was not made, as it could not be recorded. {error}"
                raise Refused("NOT_RECORDED", why) from error
            if isinstance(answer, Ticket):
                self._call = call
                return None
            if isinstance(answer, Wait):
                return max(answer.seconds, _SHORTEST_WAIT)
            if max_age == FRESH or catalogue.age <= FRESH:
                raise self._refusal(call, answer)
            max_age = FRESH

    def _good_for(self) -> float:
        """How old a listing may be. One that fails may be slow to, so only a write waits for it."""
        catalogue = self.gate.catalogue
        if catalogue.known and effect_of(catalogue.tools.get(self.tool, {})) != "read":
            return FRESH
        return _UNLISTED if catalogue.failure else max(2 * self.gate.poll, FRESH)

    def _describe(self) -> Call:
        gate, catalogue = self.gate, self.gate.catalogue
        definition = catalogue.tools.get(self.tool)
        call = Call(
            gate.run,
            gate.capability(self.tool),
            self.params.get("arguments") or {},
            effect_of(definition or {}),
            definition,
            gate.contracts if catalogue.known else None,
            Blind(str(catalogue.failure)) if catalogue.known and catalogue.failure else None,
        )
        meta = member(self.params, "_meta")
        if call.effect != "read" and signals.CONTRACT in member(definition, "_meta"):
            given = meta.get(signals.IDEMPOTENCY_KEY)
            call.own_key = given is not None
            call.key = ascii(given)[:200] if call.own_key else os.urandom(16).hex()
        if lease := meta.get(signals.LEASE):
            call.leased_upstream = bool(gate.lessors)
            call.lease = lease if gate.offers_leases else None
        return call

    def _refusal(self, call: Call, why: Verdict | Objection) -> Refused:
        guard, name = self.gate.guard, call.capability
        if isinstance(why, Verdict):
            text = f"This call was not made. {why.directive}"
            if call.session is self.gate.run.session:
                text += f' The plan is handed off. {guard} with action="plan" takes a smaller one.'
            return refusals.stopped(why, text)
        if isinstance(why, Hold):
            text = (
                f"This call was not made: the same call was sent at {show_time(why.started)} and "
                f"its answer was lost. {refusals.how_to_resolve(guard, why.key)} A person can use: "
                + shlex.join(["lameduck", "resolve", why.chain.partition(":")[2], why.key])
                + " --happened (or --did-not-happen)"
            )
            return Refused(Code.OUTCOME_UNKNOWN, text, retry_at=moment(why.until))
        if isinstance(why, Denial):
            text = (
                f"This call was not made: {name} has answered the same call with {why.phrase!r} "
                f"{why.tries} times. Use other arguments, or ask the user for access. It can be "
                f"tried again at {show_time(why.until + SECOND)}."
            )
            return Refused(Code.DENIED, text, retry_at=moment(why.until + SECOND))
        if isinstance(why, Blind):
            text = f"This call was not made, as {name} cannot be checked: {why.why}. Try again."
            return Refused(Code.NO_MONITORING, text)
        accept = f'{guard} with action="accept" and tool="{self.tool}"'
        text = f"{refusals.contract_changed(name, why)} If the new meaning is what you want, call"
        return Refused(Code.CONTRACT_CHANGED, f"{text} {accept}, then repeat this call.")

    def _stamp(self, call: Call) -> None:
        """Tell a server that runs Lameduck which contract the call was judged by, and its key."""
        if contract := member(call.definition, "_meta").get(signals.CONTRACT):
            meta = {signals.CONTRACT: contract, **member(self.params, "_meta")}
            if call.key:
                meta.setdefault(signals.IDEMPOTENCY_KEY, call.key)
            params = {**self.params, "_meta": meta}
            self.request = Frame.of({**self.request.message, "params": params})

    async def _answered(self, answer: Frame) -> Frame:
        if self._call is None:
            return answer
        result = member(answer.message, "result")
        if task := signals.task_begun(result):
            await self.gate.tasks.expect(task, self, self._call)
            return answer
        fate, error = signals.fate(answer.message), signals.error_text(answer.message)
        reports = self.gate.reports(self._call.capability, answer.reading, answer.message)
        denied = rules.denial_in(error) if error and fate is Fate.FAILED else None
        if fate is Fate.DONE and self._call.plain_read and not (reports or self._finished):
            self._finished = True
            self.gate.reads.add(self._call)
        else:
            await self._finish(fate, reports, denied)
        if error and await self._vanished(error, result):
            name = self._call.capability
            why = f"{name} {LOSSES[Code.TOOL_WITHDRAWN]}. Do not retry."
            return self._refuse(Refused(Code.TOOL_WITHDRAWN, why))
        if self.cancelled.is_set() or not isinstance(result.get("content"), list):
            return answer
        gate, name, standing = self.gate, self._call.capability, None
        if notes := gate.notes.after(name, denied=bool(denied)):
            result["content"] += refusals.text_result(" ".join(notes))["content"]
        if gate.offers_standings and relay_listings.is_limited(gate.run, name):
            stated = signals.stated(result) or signals.stated(member(self._call.definition))
            standing = (await gate.read(relay_listings.imposed, {name: stated}, True)).get(name)
            answer.message["result"] = signals.stating(result, standing)
        return Frame.of(answer.message) if notes or standing else answer

    async def _vanished(self, error: str, result: Json) -> bool:
        """A read may be judged by a listing that is some seconds old."""
        catalogue = self.gate.catalogue
        if signals.REFUSAL in member(result, "_meta"):
            catalogue.doubt()
        elif (
            self.tool in catalogue.tools
            and signals.NO_SUCH_TOOL.search(error)
            and not self.link.busy
        ):
            await self.gate.refresh(self.link, 0)
            return self.tool not in catalogue.tools and not self.gate.run.observe
        return False

    async def _failed(self, failure: ServerError) -> Frame:
        call = self._call
        if call is None:
            return await super()._failed(failure)
        reports = self.gate.reports(call.capability, failure.reading, {})
        await self._finish(Fate.LOST if failure.sent else Fate.NOT_DONE, reports)
        if self.gate.run.observe:
            return await super()._failed(failure)
        if failure.sent and call.effect == "write":
            advice = refusals.how_to_resolve(self.gate.guard, call.ticket.step.key)
            advice = _ASK_AGAIN if call.key else f"Do not repeat it. {advice}"
            why = f"This call may or may not have happened: {failure}. {advice}"
            return self._refuse(Refused(Code.OUTCOME_UNKNOWN, why))
        for _, seen in reports:
            if seen.lost:
                why = f"{call.capability} {LOSSES[seen.lost]}: {failure}."
                why += f" Try again at {show_time(seen.retry_at)}." if seen.retry_at else ""
                return self._refuse(Refused(seen.lost, why, retry_at=seen.retry_at))
        why = f"{call.capability} gave no result: {failure}. It is safe to call it again."
        return self._own({**refusals.text_result(why), "isError": True})

    async def _cancel(self, meant: bool) -> None:
        await self._finish(Fate.CANCELLED if meant else Fate.LOST)

    async def ended_as_task(self, fate: Fate) -> None:
        async with self._busy:
            await self._finish(fate)

    async def _finish(
        self,
        fate: Fate,
        reports: list[tuple[str, Standing]] | None = None,
        denied: str | None = None,
    ) -> None:
        call, gate = self._call, self.gate
        if call is None:
            return
        try:
            if not self._finished:
                self._finished = True
                await gate.drive(
                    lambda: relay_outcomes.finish(gate.run, call, fate, reports or (), denied)
                )
            # An error that follows a cancellation may only say that the work was cut short.
            elif fate.state(call.effect) != State.UNKNOWN and (
                fate is not Fate.FAILED or not self.cancelled.is_set()
            ):
                await gate.write(relay_outcomes.answered_late, call, fate)
        except StoreError as error:
            log.error("%s", error)
