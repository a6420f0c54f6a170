"""One message's way through a listening proxy, from the client to the server and back."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from multidict import CIMultiDict
from yarl import URL

from lameduck.core.codes import Code
from lameduck.core.mcp.answers import Json, member
from lameduck.effects.awaiting import drive
from lameduck.proxy.exchange import Exchange
from lameduck.proxy.http.callers import Caller
from lameduck.proxy.http.replies import PendingReply
from lameduck.proxy.notes import TOGETHER
from lameduck.proxy.routing import exchange_for
from lameduck.runs.proxied.client_signs import ClientSigns
from lameduck.wire import eras, frames
from lameduck.wire.background import Background, logged
from lameduck.wire.eras import Habit
from lameduck.wire.frames import Frame, is_id
from lameduck.wire.http import events, headers
from lameduck.wire.http.endpoint import Answer, answers, frames_in
from lameduck.wire.listing import Listing, list_tools
from lameduck.wire.upstream import Rebuffed, ServerError

_OF_ONE_MESSAGE = ("mcp-name", "mcp-param-", "last-event-id", "idempotency-key")


class Backend(Protocol):
    path: str

    def request(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", at: URL | None = None
    ) -> AbstractAsyncContextManager[Answer]: ...

    async def close(self) -> None: ...


class _Rebuffed(Rebuffed):
    def __init__(self, answer: Answer) -> None:
        super().__init__(str(answer.failure()), sent=False, reading=answer.reading)
        self.answer = answer


class Visit:
    busy = False
    _resumable = False

    def __init__(
        self,
        backend: Backend,
        caller: Caller,
        signs: ClientSigns,
        background: Background,
        sent: CIMultiDict[str],
        query: URL | None,
        frame: Frame,
    ) -> None:
        self._backend, self._caller, self._background = backend, caller, background
        self._headers, self._query, self._frame = sent, query, frame
        self._message, self._signs, self._came = frame.message, signs, time.monotonic()
        self._id = self._message.get("id") if "method" in self._message else None
        self._session = sent.get(headers.SESSION, "")
        self._exchange: Exchange | None = None

    async def list_tools(self) -> Listing:
        return await list_tools(self._ask, eras.envelope(self._message))

    @asynccontextmanager
    async def answer(self, method: str) -> AsyncIterator[Answer]:
        """The response for the client. Leaving before its end is hanging up."""
        if refusal := await self._route():
            yield refusal
        elif not (exchange := self._exchange):
            async with self._passed_on(method) as answer:
                yield answer
        else:
            reply = PendingReply(self._passed_on(method))
            exchange.tell = reply.tell
            if patience := exchange.patience():
                reply.after(patience, self._stand_in)
            try:
                yield await reply.answer(self._unanswered)
            finally:
                self._leave(exchange, reply)

    def _leave(self, exchange: Exchange, reply: PendingReply) -> None:
        """Hanging up cancels a modern call. A legacy write goes on, and its answer settles it.

        A timeout and a broken connection hang up too, so this never shows that the user meant it.
        """
        self._caller.sessionless.pop(exchange, None)
        modern, is_open = bool(eras.envelope(self._message)), self._exchange is not None
        goes_on = self._writes(exchange) and not (modern or self._resumable)
        read_on = is_open and (goes_on or exchange.stood_in)
        if reply.close(read_on=read_on) and not is_open:
            self._caller.client.cancelled_late(self._id)
        if is_open:
            exchange.cancel(meant=False)

    async def _stand_in(self) -> Frame | None:
        slow = ServerError("the server is slow to answer")
        return await self._exchange.failed(slow) if self._exchange else None

    def _unanswered(self, answer: Answer) -> Frame:
        return frames.error(self._id, frames.INTERNAL_ERROR, str(answer.failure()))

    @asynccontextmanager
    async def _passed_on(self, method: str) -> AsyncIterator[Answer]:
        if self._exchange and (own := await self._admit(self._exchange)):
            yield own
            return
        body, yielded = self._exchange.request.data if self._exchange else self._frame.data, False
        try:
            async with self._backend.request(method, self._headers, body, self._query) as got:
                judged = await self._judged(got)
                yielded = True
                yield judged
        except ServerError as error:
            if yielded:
                raise
            why = frames.error(self._id, frames.INTERNAL_ERROR, str(error))
            yield await self._failed(error, Answer.of(why, 502))

    async def _route(self) -> Answer | None:
        method, params = self._message.get("method"), member(self._message, "params")
        if method == eras.CANCELLED and is_id(params.get("requestId")):
            cancelled = params["requestId"]
            if not self._caller.cancel(self._session, cancelled, meant=eras.is_meant(params)):
                await logged(drive(self._signs.cancel(self._session, cancelled)))
        elif method == "tools/call" and not is_id(self._id):
            return Answer.error(400, frames.NEEDS_ID)
        if is_id(self._id):
            self._exchange = exchange_for(self._caller.client, self._frame, self)
        return None

    async def _admit(self, exchange: Exchange) -> Answer | None:
        if self._session or not eras.envelope(self._message):
            self._caller.expect(self._session, self._message["id"], exchange)
        try:
            reply = await self._background.surely(exchange.admit())
        except _Rebuffed as rebuffed:
            self._settled()
            return self._as_own(self._by_the_protocol(rebuffed.answer))
        if reply is None:
            return None
        self._settled()
        challenge = self._caller.challenges.get(exchange.tool)
        if challenge and exchange.code in (Code.CREDENTIAL_EXPIRED, Code.DENIED):
            return self._as_own(challenge)
        return Answer.of(reply)

    async def _judged(self, answer: Answer) -> Answer:
        if answer.restarted:
            self._caller.client.server_ended(list_now=False)
        if answer.stream is not None:
            return Answer(answer.status, answer.headers, stream=self._watched(answer))
        if answer.status >= 400:
            if answer.challenges and self._exchange:
                self._caller.challenges[self._exchange.tool] = answer
            return await self._failed(answer.failure(), self._by_the_protocol(answer))
        if self._exchange or self._message.get("method") == "initialize":
            for frame in frames_in(answer.body):
                if answers(frame, self._id):
                    frame = await self._inspected(frame, answer)
                    return Answer(answer.status, answer.headers, frame.data)
            return await self._failed(answer.failure(), answer)
        return answer

    async def _watched(self, answer: Answer) -> AsyncIterator[events.StreamEvent]:
        assert answer.stream is not None
        failure = answer.failure()
        try:
            async for event in answer.stream:
                self._resumable |= bool(self._session and event.field(b"id"))
                found = frames_in(event.field(b"data"))
                seen = [await self._inspected(frame, answer) for frame in found]
                if all(old is new for old, new in zip(found, seen, strict=True)):
                    yield event
                else:
                    for frame in seen:
                        yield event.carrying(frame)
        except ServerError as error:
            failure = error
        except events.BROKEN as error:
            failure = ServerError(f"the server's response broke off: {error}")
        if exchange := self._exchange:
            self._exchange = None
            reply = await self._background.surely(exchange.failed(failure))
            if not self._resumable:
                yield events.event(reply)

    async def _inspected(self, frame: Frame, answer: Answer) -> Frame:
        message = frame.message
        if message.get("method") == eras.ACKNOWLEDGED and eras.wants_tool_changes(self._message):
            self._caller.client.catalogue.polling.announced |= eras.wants_tool_changes(message)
            return eras.acknowledging_changes(self._message.get("id", ""), frame)
        if "method" in message:
            self._caller.client.overhear(message)
            return frame
        exchange = None
        if answers(frame, self._id):
            if self._message["method"] == "initialize":
                self._caller.client.catalogue.polling.announced |= eras.announces_changes(message)
                await self._greeted()
                return eras.promising_changes(frame)
            exchange = self._settled()
        elif is_id(message.get("id")):
            exchange = self._caller.calls.pop((self._session, message["id"]), None)
        if not exchange:
            return frame
        self._caller.challenges.pop(exchange.tool, None)
        heard = frame._replace(reading=answer.reading)
        try:
            reply = await self._background.surely(self._answered(exchange, heard))
        except asyncio.CancelledError:  # The client hung up just now.
            exchange.may_be_cancelled = True
            self._caller.client.cancelled_late(message["id"])
            raise
        return frame if reply is heard else reply

    async def _greeted(self) -> None:
        agent = self._headers.get("user-agent", "")
        self._caller.client.results.greeted(self._message, agent)
        await logged(drive(self._signs.greet(eras.habit_of(self._message, agent))))

    async def _answered(self, exchange: Exchange, answer: Frame) -> Frame:
        is_slow = time.monotonic() - self._came > TOGETHER
        if is_slow and self._writes(exchange) and not eras.envelope(exchange.request.message):
            await logged(self._recall(exchange))
        return await exchange.answered(answer)

    async def _recall(self, exchange: Exchange) -> None:
        """Its client may have greeted or cancelled in another replica, or with another token."""
        asked = exchange.request.message["id"]
        habit, is_cancelled = await drive(self._signs.recall(self._session, asked, self._came))
        results = self._caller.client.results
        results.habit = max(results.habit, Habit(habit))
        exchange.may_be_cancelled |= is_cancelled

    def _writes(self, exchange: Exchange) -> bool:
        tool = exchange.tool
        return tool is not None and self._caller.client.catalogue.effect(tool) == "write"

    async def _failed(self, error: ServerError, answer: Answer) -> Answer:
        """The server's own response, unless the model has to hear that a write may have landed."""
        exchange = self._settled()
        clients_fault = 400 <= answer.status < 500 and answer.status not in (408, 429)
        if exchange and not (clients_fault and self._message["method"] == "tools/list"):
            reply = await self._background.surely(exchange.failed(error))
            if exchange.code == Code.OUTCOME_UNKNOWN or exchange.stood_in:
                return Answer.of(reply)
        return answer

    def _by_the_protocol(self, answer: Answer) -> Answer:
        """Only a 404 makes a client begin a new session."""
        if self._session and answer.forgot_session:
            return Answer(404, answer.headers, answer.body)
        return answer

    def _settled(self) -> Exchange | None:
        exchange, self._exchange = self._exchange, None
        if exchange:
            self._caller.calls.pop((self._session, self._message["id"]), None)
        return exchange

    def _as_own(self, answer: Answer) -> Answer:
        """The server's response to another request, as if to this one."""
        body = frames.decode(answer.body)
        if not isinstance(body, dict) or body.get("id") is None:
            return answer
        return Answer(answer.status, answer.headers, frames.encode({**body, "id": self._id}))

    async def _ask(self, method: str, params: Json) -> Frame:
        """Ask in the client's name: with its credential, in its session."""
        request = frames.request(f"lameduck-{os.urandom(8).hex()}", method, params)
        sending = CIMultiDict(
            pair
            for pair in self._headers.items()
            if not pair[0].lower().startswith(_OF_ONE_MESSAGE)
        )
        sending.update({**headers.POSTING, **headers.mirrored(request.message, {})})
        async with self._backend.request("POST", sending, request.data, self._query) as answer:
            found = [one async for one in answer.messages() if answers(one, request.message["id"])]
        code = member(found[0].message, "error").get("code") if found else None
        if answer.challenges or (answer.status in (400, 404) and code != frames.METHOD_NOT_FOUND):
            raise _Rebuffed(answer)
        if not found:
            raise answer.failure()
        return found[0]._replace(reading=answer.reading)
