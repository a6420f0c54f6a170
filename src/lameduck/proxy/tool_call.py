"""One `tools/call` through the proxy, from the client's request to its answer."""

import asyncio
import os
import time

from msgspec.structs import replace

from lameduck.capabilities import tool_answers
from lameduck.core.codes import LOSSES, Code
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import (
    NO_SUCH_TOOL,
    REFUSAL,
    Json,
    error_text,
    member,
    plainly_worked,
    suspect_text,
    task_begun,
)
from lameduck.core.mcp.reader import RATE_LIMITED, WORKED, ToolAnswer, read_call
from lameduck.core.outcomes import Outcome, state_after
from lameduck.core.responses import Kind, Reading, Scope
from lameduck.core.standing import Standing
from lameduck.core.steps import State
from lameduck.core.times import SECOND, moment, show_time
from lameduck.errors import Refused, StoreError
from lameduck.proxy.client import FRESH
from lameduck.proxy.exchange import Exchange, Turn
from lameduck.proxy.objections import refusal
from lameduck.runs.admission import Admitted, NotYet, Objected, Stopped
from lameduck.runs.proxied import holds, listings, proxied_calls
from lameduck.runs.proxied.doubts import ClientKey
from lameduck.runs.proxied.holds import Hold, MayRepeat, UnderWay
from lameduck.runs.proxied.proxied_calls import Asked, Blind, ProxiedCall
from lameduck.wire import frames, refusals
from lameduck.wire.frames import Frame
from lameduck.wire.upstream import ServerError, log

_UNLISTED = 300.0
_ASK_AGAIN = "Repeat exactly this call to find out: the server will not do it twice."
_SHORTEST_WAIT = 0.02
_READ_WAITS = 2.0
_QUICK_LISTING = 0.005
_WAIT_FOR_TWIN = 50.0
"""Seconds. Many clients give up on a call after a minute."""


class ToolCall(Exchange):
    tool: str
    _came: float
    _call: ProxiedCall | None = None
    _finished = False
    _twin: "Hold | asyncio.TimerHandle | asyncio.Task[Hold | None] | None" = None

    async def _admit(self, turn: Turn) -> Frame | None:
        tool = self.params.get("name")
        if not isinstance(tool, str) or not isinstance(self.params.get("arguments"), dict | None):
            why = "A tool call needs a name that is a string, and arguments that are an object."
            return self._error(frames.INVALID_PARAMS, why)
        self.tool, waited = tool, 0.0
        self._came = self.client.results.latest_call = time.monotonic()
        catalogue = self.client.catalogue
        if catalogue.is_due(FRESH) and catalogue.effect(tool) == "write":
            # A server that does one thing at a time lists only once the twin has ended.
            self._twin = asyncio.get_running_loop().call_later(_QUICK_LISTING, self._seek_twin)
        while not self.cancelled.is_set():
            try:
                async with turn:
                    wait = await self._judge()
                if wait is None:
                    break
                waited += await self._wait_for(wait)
            except Refused as refused:
                await self.client.record_refusal(tool, refused.code)
                raise
        if self.cancelled.is_set():
            await self._finish(Outcome.REFUSED)
            return self._error(frames.INTERNAL_ERROR, "The call was cancelled before it was sent.")
        if self._call:
            admitted = self._call.admitted
            admitted.lead = max(admitted.lead - int(waited * SECOND), 0)
            self._stamp(self._call)
        catalogue.polling.requested()
        return None

    def _seek_twin(self) -> None:
        self._twin = self.client.background.spawn(self._meet_twin())

    async def _meet_twin(self) -> Hold | None:
        call = self._describe()
        try:
            if not call.asked.own_key:
                return await self.client.write(holds.meet_twin, call.digest)
        except StoreError as error:
            log.error("%s", error)
        return None

    async def _await_twin(self, twin: Hold, *, is_same: bool) -> None:
        """It may be in another process, so only the store can say when it ends."""
        began = time.monotonic()
        while not self.cancelled.is_set() and await self.client.read(holds.still_under_way, twin):
            waited = time.monotonic() - began
            if twin.task or waited > _WAIT_FOR_TWIN:
                raise refusals.under_way(
                    twin.started, twin.task if is_same else None, is_same=is_same
                )
            pause = min(max(waited / 8, _SHORTEST_WAIT), 0.5)
            await self._wait(pause, "Lameduck is waiting for the same call, which is under way.")

    async def _wait_for(self, wait: NotYet | UnderWay | MayRepeat) -> float:
        """Returns the seconds that it took."""
        began = time.monotonic()
        if isinstance(wait, UnderWay):
            self._twin = wait.hold
            await self._await_twin(wait.hold, is_same=True)
        elif isinstance(wait, MayRepeat):
            await self._await_twin(wait.hold, is_same=False)
        else:
            seconds = (wait.until - self.client.run.access.clock.now()) / SECOND
            why = f"Lameduck is waiting until {show_time(wait.until)}. {wait.verdict.directive}"
            await self._wait(max(seconds, _SHORTEST_WAIT), why)
        return time.monotonic() - began

    async def _judge(self) -> NotYet | UnderWay | MayRepeat | None:
        """Raises a refusal, or returns what to wait for before asking again, if anything."""
        client, catalogue = self.client, self.client.catalogue
        max_age = self._good_for()
        while True:
            try:
                await self._refresh(max_age)
            finally:
                if isinstance(self._twin, asyncio.TimerHandle):
                    self._twin.cancel()
            if isinstance(self._twin, asyncio.Task):
                self._twin = await self._twin
            call = self._describe()
            if call.asked.effect == "write" and not call.asked.own_key:
                twin = call.asked.twin = client.results.twin_of(call, self._came) or call.asked.twin
                call.asked.may_be_missed = twin is not None and self._may_be_missed(twin)
            try:
                answer = await client.drive(lambda: proxied_calls.begin(client.run, call))  # noqa: B023
            except StoreError as error:
                log.error("%s", error)
                if call.asked.effect == "read" or client.run.observe:
                    return None
                why = f"This call was not made, as it could not be recorded. {error}"
                raise Refused("NOT_RECORDED", why) from error
            match answer:
                case Admitted():
                    self._call = call
                    return None
                case (NotYet() as wait) | Objected(UnderWay() as wait):
                    return wait
                case Objected(MayRepeat(is_likely_another=True) as other):
                    return other
                case Objected(MayRepeat() as told):  # Judged again, it would count as told.
                    raise refusal(client, self.tool, call, told)
                case Stopped(no) | Objected(no) if max_age == FRESH or catalogue.age <= FRESH:
                    raise refusal(client, self.tool, call, no)
            max_age = FRESH

    def _may_be_missed(self, twin: Hold | None = None) -> bool:
        if self.may_be_cancelled:
            return True
        client, twin_age = self.client, None
        if twin:
            waited = time.monotonic() - self._came
            twin_age = (client.run.access.clock.now() - twin.started) / SECOND - waited
        return client.results.may_be_missed(self.request.message, self._came, twin_age)

    async def _refresh(self, max_age: float) -> None:
        """A read does not wait long for a slow listing, but goes by the last one."""
        client, catalogue = self.client, self.client.catalogue
        if not (
            catalogue.known and catalogue.effect(self.tool) == "read" and catalogue.is_due(max_age)
        ):
            await client.refresh(self.link, max_age)
            return
        listing = client.background.spawn(client.refresh(self.link, max_age))
        listing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([listing], timeout=_READ_WAITS)
        if listing.done():
            listing.result()

    def _good_for(self) -> float:
        """How old a listing may be. One that fails may be slow to, so only a write waits for it."""
        catalogue = self.client.catalogue
        if catalogue.known and catalogue.effect(self.tool) != "read":
            return FRESH
        return _UNLISTED if catalogue.failure else max(2 * catalogue.polling.every, FRESH)

    def _describe(self) -> ProxiedCall:
        client, catalogue = self.client, self.client.catalogue
        failure = catalogue.failure if catalogue.known else None
        asked = Asked(
            capability=client.capability(self.tool),
            arguments=self.params.get("arguments") or {},
            effect=catalogue.effect(self.tool),
            definition=catalogue.tools.get(self.tool),
            contracts=client.contracts if catalogue.known else None,
            blind=Blind(str(failure)) if failure else None,
            twin=self._twin if isinstance(self._twin, Hold) else None,
            waited=int((time.monotonic() - self._came) * SECOND),
        )
        asked.pinned = catalogue.pin(self.tool, dict(asked.arguments))
        meta = member(self.params, "_meta")
        given = meta.get(extension.IDEMPOTENCY_KEY)
        if asked.effect != "read" and extension.CONTRACT in member(asked.definition, "_meta"):
            asked.own_key = given is not None
            asked.key = ascii(given)[:200] if asked.own_key else os.urandom(16).hex()
        elif asked.effect == "write" and given is not None:
            asked.client_key = ClientKey(ascii(given), meta.get(extension.DURABLE_KEY) is True)
        if lease := meta.get(extension.LEASE):
            asked.leased_upstream = bool(client.lessors)
            asked.lease = lease if client.offers_leases else None
        return ProxiedCall(client.run, asked)

    def _stamp(self, call: ProxiedCall) -> None:
        """Tell a server that runs Lameduck which contract the call was judged by, and its key."""
        if contract := member(call.asked.definition, "_meta").get(extension.CONTRACT):
            meta = {extension.CONTRACT: contract, **member(self.params, "_meta")}
            if call.key:
                meta.setdefault(extension.IDEMPOTENCY_KEY, call.key)
            params = {**self.params, "_meta": meta}
            self.request = Frame.of({**self.request.message, "params": params})

    async def _answered(self, answer: Frame) -> Frame:
        call = self._call
        if call is None:
            return answer
        result, asked = member(answer.message, "result"), call.asked
        self.client.catalogue.polling.heard(answer.reading)
        if task := task_begun(result):
            await self.client.tasks.expect(task, call.admitted.step, self._ended_as_task, result)
            return answer
        reports = self.client.reports(asked.capability, answer.reading, answer.message)
        said, outcome, error = WORKED, Outcome.WORKED, None
        if not plainly_worked(answer.message):
            said, error = self._read(call, answer), error_text(answer.message)
            outcome = said.outcome
            if member(answer.message, "error").get("code") == RATE_LIMITED:
                self.client.catalogue.polling.heard(said.reading)
        if error and await self._vanished(error, result):
            await self._finish(Outcome.REFUSED)
            await self.client.record_refusal(self.tool, Code.TOOL_WITHDRAWN, counted=True)
            why = f"{asked.capability} {LOSSES[Code.TOOL_WITHDRAWN]}. Do not retry."
            return self._refuse(Refused(Code.TOOL_WITHDRAWN, why))
        learned = []
        if said is not WORKED or self.client.run.access.last_view.streaks:
            learned = await self._learn(call, said)
            reports += learned
        if outcome is Outcome.WORKED and call.plain_read and not (reports or self._finished):
            self._finished = True
            self.client.reads.add(call)
        else:
            if outcome is Outcome.WORKED and asked.effect == "write":
                outcome = self._worked(call, answer)
            await self._finish(outcome, reports)
        may_repeat = asked.effect != "write" or said.stated or self.client.run.observe
        if outcome is Outcome.LOST and not may_repeat:
            words = error or suspect_text(result) or ""
            return self._unknown(call, f"the server lost its answer, and said: {words[:2000]}")
        if self.cancelled.is_set() or not isinstance(result.get("content"), list):
            return answer
        client, name, standing = self.client, asked.capability, None
        if notes := client.notes.after(learned):
            client.add_note(self.tool, result, " ".join(notes))
        if client.offers_standings and listings.is_limited(client.run, name):
            stated = extension.stated(result) or extension.stated(member(asked.definition))
            standing = (await client.read(listings.imposed, {name: stated}, True)).get(name)
            answer.message["result"] = extension.stating(result, standing)
        return Frame.of(answer.message) if notes or standing else answer

    def _read(self, call: ProxiedCall, answer: Frame) -> ToolAnswer:
        run, asked, around = self.client.run, call.asked, answer.reading
        said = read_call(
            answer.message,
            now=moment(run.access.clock.now()),
            rules=run.rules,
            tool=asked.definition,
            arguments=asked.arguments,
            seconds=(run.access.clock.now() - call.admitted.step.started) / SECOND,
        )
        # The status of the HTTP response around an error is surer than its words.
        telling = around and around.kind not in (Kind.OK, Kind.CALLER_ERROR) and not said.stated
        return _by_status(around) if around and telling else said

    async def _learn(self, call: ProxiedCall, said: ToolAnswer) -> list[tuple[str, Standing]]:
        access = self.client.run.access
        try:
            return await self.client.drive(lambda: tool_answers.learn(access, call.subjects, said))
        except StoreError as error:
            log.error("%s", error)
            return []

    def _unknown(self, call: ProxiedCall, cause: object) -> Frame:
        advice = refusals.how_to_resolve(self.client.guard, call.admitted.step.key)
        advice = _ASK_AGAIN if call.key else f"Do not repeat it. {advice}"
        why = f"This call may or may not have happened: {str(cause).rstrip('.')}. {advice}"
        return self._refuse(Refused(Code.OUTCOME_UNKNOWN, why))

    def _worked(self, call: ProxiedCall, answer: Frame) -> Outcome:
        results = self.client.results
        results.keep(call, self.request.message["id"], answer.data)
        call.asked.may_be_missed = not call.asked.own_key and self._may_be_missed()
        is_unseen = self.cancelled.is_set() or self.may_be_cancelled or results.hung_up
        return Outcome.UNSEEN if is_unseen else Outcome.WORKED

    async def _vanished(self, error: str, result: Json) -> bool:
        """A read may be judged by a listing that is some seconds old."""
        catalogue = self.client.catalogue
        if REFUSAL in member(result, "_meta"):
            catalogue.doubt()
        elif self.tool in catalogue.tools and NO_SUCH_TOOL.search(error) and not self.link.busy:
            catalogue.doubt()
            await self.client.refresh(self.link, 0)
            return self.tool not in catalogue.tools and not self.client.run.observe
        return False

    async def _failed(self, failure: ServerError) -> Frame:
        call = self._call
        if call is None:
            return await super()._failed(failure)
        self.client.catalogue.polling.heard(failure.reading)
        reports = self.client.reports(call.asked.capability, failure.reading, {})
        if failure.reading and failure.reading.refused:
            reports += await self._learn(call, _by_status(failure.reading))
        await self._finish(Outcome.LOST if failure.sent else Outcome.REFUSED, reports)
        if self.client.run.observe:
            return await super()._failed(failure)
        if failure.sent and call.asked.effect == "write":
            return self._unknown(call, failure)
        for _, seen in reports:
            if seen.lost:
                why = f"{call.asked.capability} {LOSSES[seen.lost]}: {failure}."
                why += f" Try again at {show_time(seen.retry_at)}." if seen.retry_at else ""
                return self._refuse(Refused(seen.lost, why, retry_at=seen.retry_at))
        why = f"{call.asked.capability} gave no result: {failure}. It is safe to call it again."
        return self._own({**refusals.text_result(why), "isError": True})

    async def _cancel(self, meant: bool) -> None:
        await self._finish(Outcome.CANCELLED if meant else Outcome.LOST)

    async def _ended_as_task(self, outcome: Outcome) -> None:
        async with self._busy:
            await self._finish(outcome)

    async def _finish(
        self,
        outcome: Outcome,
        reports: list[tuple[str, Standing]] | None = None,
    ) -> None:
        call, client = self._call, self.client
        if call is None:
            return
        try:
            if not self._finished:
                self._finished = True
                await client.drive(
                    lambda: proxied_calls.finish(client.run, call, outcome, reports or ())
                )
            # An error that follows a cancellation may only say that the work was cut short.
            elif state_after(outcome, call.asked.effect, True) != State.UNKNOWN and (
                outcome is not Outcome.FAILED or not self.cancelled.is_set()
            ):
                await client.write(proxied_calls.answered_late, call, outcome)
        except StoreError as error:
            log.error("%s", error)


def _by_status(reading: Reading) -> ToolAnswer:
    """`ProxiedClient.reports` says how far it reaches at once. Here it only counts in a streak."""
    return ToolAnswer(replace(reading, scope=Scope.URL))
