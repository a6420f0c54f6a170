"""A command that speaks stdio, made to look like a server at a URL.

Each legacy session has a process of its own. Modern requests carry no state, so they share one.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from multidict import CIMultiDict
from yarl import URL

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame, RequestId, is_id
from lameduck.wire.http import events
from lameduck.wire.http.endpoint import Answer, frames_in
from lameduck.wire.http.headers import SESSION, mismatch
from lameduck.wire.listing import tools_on
from lameduck.wire.supervisor import Supervisor
from lameduck.wire.upstream import Command, Listener, ServerError

MAX_SESSIONS = 64
_HEADER_MISMATCH = -32020
_STATUS = {frames.METHOD_NOT_FOUND: 404, -32021: 400, -32022: 400}


@dataclass
class _Stream:
    """One open response. Clients' ids collide, so the server sees a number in their place."""

    request: Json
    queue: asyncio.Queue[Frame | ServerError | None] = field(default_factory=asyncio.Queue)

    async def next(self) -> Frame | None:
        if isinstance(item := await self.queue.get(), ServerError):
            raise item
        return item

    async def events(self, first: Frame | None = None) -> AsyncIterator[events.StreamEvent]:
        frame = first or await self.next()
        while frame:
            yield events.event(frame)
            frame = await self.next() if "method" in frame.message else None


class _Process(Listener):
    def __init__(self, command: Command) -> None:
        self.server = Supervisor(command, self)
        self.streams: dict[RequestId, _Stream] = {}
        self.used = time.monotonic()
        self.schemas: dict[str, Json] = {}
        """The input schemas of the tools that it has listed, which may name headers."""
        self.restarted = False
        self._numbers = itertools.count(1)

    def notify(self, frame: Frame) -> None:
        if frame.message.get("method") != eras.CANCELLED:
            self.server.send(frame)
            return
        cancelled = member(frame.message, "params").get("requestId")
        for number, stream in list(self.streams.items()):
            if stream.request and stream.request["id"] == cancelled:
                self._cancel(number)

    @asynccontextmanager
    async def stream(self, request: Json) -> AsyncIterator[_Stream]:
        """With no request, the stream on which a legacy server speaks unasked."""
        number = next(self._numbers)
        stream = self.streams[number] = _Stream(request)
        if request:
            sent = {**request, "id": number}
            if "progressToken" in (meta := member(request, "params", "_meta")):
                sent["params"] = {**request["params"], "_meta": {**meta, "progressToken": number}}
            self.server.send(Frame.of(sent))
        try:
            yield stream
        finally:
            self.used = time.monotonic()
            if number in self.streams and eras.envelope(request):
                self._cancel(number)
            self.streams.pop(number, None)

    def received(self, frame: Frame) -> None:
        message, params = frame.message, member(frame.message, "params")
        meta = member(params or member(message, "result"), "_meta")
        number = meta.get(eras.SUBSCRIPTION, params.get("progressToken"))
        if message.get("method") == eras.CANCELLED and self._end_subscription(params):
            return
        if "method" not in message:
            number = message.get("id")
            if isinstance(member(message, "result").get("tools"), list):
                listed = tools_on(message["result"]).items()
                self.schemas |= {name: member(tool, "inputSchema") for name, tool in listed}
        elif number is None:
            number = self._only_audience()
        if not is_id(number) or not (stream := self.streams.get(number)):
            return
        if "method" not in message:
            message["id"] = self.streams.pop(number).request.get("id")
        if eras.SUBSCRIPTION in meta:
            meta[eras.SUBSCRIPTION] = stream.request.get("id")
        if "progressToken" in params:
            params["progressToken"] = member(stream.request, "params", "_meta").get("progressToken")
        stream.queue.put_nowait(Frame.of(message))

    def unanswered(self, request_id: RequestId, error: ServerError) -> None:
        if stream := self.streams.pop(request_id, None):
            stream.queue.put_nowait(error)

    def ended(self, why: str) -> None:
        self.restarted = True

    def _end_subscription(self, params: Json) -> bool:
        """On HTTP, a server cancels a subscription by closing its stream."""
        number = params.get("requestId")
        stream = self.streams.get(number) if is_id(number) else None
        if stream is None or stream.request.get("method") != eras.LISTEN:
            return False
        self.streams.pop(params["requestId"]).queue.put_nowait(None)
        return True

    def _only_audience(self) -> RequestId | None:
        """Where a message goes that names no request. One caller's must not reach another."""
        asking = {
            number: stream
            for number, stream in self.streams.items()
            if stream.request.get("method") != eras.LISTEN
        }
        if len(asking) > 1 and any(eras.envelope(each.request) for each in asking.values()):
            return None
        return max(asking, key=lambda number: bool(asking[number].request), default=None)

    def _cancel(self, number: RequestId) -> None:
        self.streams.pop(number).queue.put_nowait(None)
        self.server.send(frames.notification(eras.CANCELLED, {"requestId": number}))


class Bridge:
    path = "/mcp"

    def __init__(self, command: Command) -> None:
        self._command = command
        self._shared = _Process(command)
        self._sessions: dict[str, _Process] = {}

    async def open(self) -> None:
        await self._shared.server.open()

    async def close(self) -> None:
        processes = (self._shared, *self._sessions.values())
        await asyncio.gather(*(process.server.close() for process in processes))

    @asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", at: URL | None = None
    ) -> AsyncIterator[Answer]:
        frame = next(iter(frames_in(body)), Frame({}, b""))
        message, session = frame.message, headers.get(SESSION, "")
        if message.get("method") == "initialize":
            session = await self._new_session()
        process = self._shared if eras.envelope(message) else self._sessions.get(session)
        if (at and at.raw_path) or (session and not process):
            yield Answer.error(404, "There is no such session or document.")
        elif method not in ("POST", "GET", "DELETE") or (method != "POST" and not process):
            yield Answer.error(405, f"{method} is not served here without a session.")
        elif not process or (process is self._shared and not _is_whole(message)):
            why = "Send initialize first, or the protocol version and capabilities in _meta."
            yield Answer.of(frames.error(message.get("id"), frames.INVALID_PARAMS, why), 400)
        elif wrong := mismatch(message, process.schemas.get(_tool_of(message), {}), headers):
            why = f"The header {wrong} does not match the body."
            yield Answer.of(frames.error(message.get("id"), _HEADER_MISMATCH, why), 400)
        elif method == "DELETE":
            await self._sessions.pop(session).server.close()
            yield Answer(200, CIMultiDict())
        elif method == "POST" and not ("method" in message and is_id(message.get("id"))):
            if process is not self._shared:
                process.notify(frame)
            yield Answer(202, CIMultiDict())
        else:
            async with process.stream(message) as stream:
                answer = await _answer(stream)
                if process is not self._shared:
                    answer.headers = CIMultiDict({**answer.headers, SESSION: session})
                if _tool_of(message):
                    answer.restarted, process.restarted = process.restarted, False
                yield answer

    async def _new_session(self) -> str:
        """Clients seldom end their sessions, so the one that has been idle longest makes room."""
        evicted = None
        if len(self._sessions) >= MAX_SESSIONS:
            idle = [name for name, process in self._sessions.items() if not process.streams]
            if not idle:
                raise ServerError(f"all {MAX_SESSIONS} sessions are in use", sent=False)
            evicted = self._sessions.pop(min(idle, key=lambda name: self._sessions[name].used))
        session = secrets.token_urlsafe(24)
        process = self._sessions[session] = _Process(self._command)
        if evicted:
            await evicted.server.close()
        await process.server.open()
        return session


def _tool_of(message: Json) -> str:
    is_call = message.get("method") == "tools/call"
    return str(member(message, "params").get("name")) if is_call else ""


def _is_whole(modern: Json) -> bool:
    return "id" not in modern or eras.CAPABILITIES in member(modern, "params", "_meta")


async def _answer(stream: _Stream) -> Answer:
    if not stream.request:
        return Answer.streaming(stream.events())
    first = await stream.next()
    if first is None:
        return Answer(202, CIMultiDict())
    if "method" in first.message:
        return Answer.streaming(stream.events(first))
    code = member(first.message, "error").get("code")
    if eras.envelope(stream.request) and isinstance(code, int):
        return Answer.of(first, _STATUS.get(code, 200))
    return Answer.of(first)
