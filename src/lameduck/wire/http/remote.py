"""A server at a URL, made to look like one on a pipe."""

import asyncio
from contextlib import suppress

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras, frames
from lameduck.wire.background import Background
from lameduck.wire.frames import Frame, RequestId, is_id
from lameduck.wire.http import events, headers
from lameduck.wire.http.endpoint import Answer, Endpoint, answers, frames_in
from lameduck.wire.listing import tools_on
from lameduck.wire.upstream import Address, Listener, ServerError, Upstream, log

_RECONNECT = 1.0
_LONGEST_RECONNECT = 60.0


class _Position:
    """How far a legacy stream has come, so that it can be resumed from there."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.wait = _RECONNECT

    def note(self, event: events.StreamEvent) -> None:
        if (event_id := event.field(b"id").decode(errors="replace")) and event_id.isprintable():
            self.headers = {"Last-Event-ID": event_id}
        if (retry := event.field(b"retry")).isdigit() and len(retry) < 10:
            self.wait = int(retry) / 1000


class Remote(Upstream):
    def __init__(self, address: Address, listener: Listener) -> None:
        super().__init__(listener)
        self._endpoint = Endpoint(address, as_user=True)
        self._session: dict[str, str] = {}
        self._served = False
        self._schemas: dict[str, Json] = {}
        self._tasks = Background()
        self._cancellable: dict[RequestId, asyncio.Task[None]] = {}
        self._handshake: asyncio.Task[None] | None = None
        self._flowing = asyncio.Event()

    async def open(self) -> None:
        self._flowing.set()

    def throttle(self, paused: bool) -> None:
        (self._flowing.clear if paused else self._flowing.set)()

    async def close(self) -> None:
        await self._tasks.cancel()
        if headers.SESSION in self._session and not self.ending:
            with suppress(ServerError, TimeoutError):
                async with asyncio.timeout(1), self._endpoint.request("DELETE", self._session):
                    pass
        await self._endpoint.close()
        self._end("the connection to the server was closed")

    def send(self, frame: Frame) -> None:
        message = frame.message
        if message.get("method") == eras.CANCELLED and not self._session:
            # In the modern era, hanging up is the cancellation.
            request_id = member(message, "params").get("requestId")
            if is_id(request_id) and (task := self._cancellable.get(request_id)):
                task.cancel()
            return
        task = self._tasks.spawn(self._deliver(frame, self._handshake))
        if message.get("method") in ("initialize", "notifications/initialized"):
            self._handshake = task
        elif "method" in message and is_id(message.get("id")):
            self._cancellable[message["id"]] = task
            task.add_done_callback(lambda _: self._cancellable.pop(message["id"], None))

    async def _deliver(self, frame: Frame, handshake: asyncio.Task[None] | None) -> None:
        method = frame.message.get("method")
        if handshake and method and not handshake.done():
            await asyncio.wait([handshake])
        try:
            await self._post(frame)
            if method == "notifications/initialized":
                self._tasks.spawn(self._listen())
        except ServerError as error:
            if method and is_id(frame.message.get("id")):
                self._unanswered(frame.message["id"], error)
            else:
                log.warning("a message was not delivered: %s", error)

    async def _post(self, frame: Frame) -> None:
        message, position = frame.message, _Position()
        schema = self._schemas.get(str(member(message, "params").get("name")), {})
        sending = {**headers.POSTING, **(headers.mirrored(message, schema) or self._session)}
        try:
            async with self._endpoint.request("POST", sending, frame.data) as answer:
                if headers.SESSION in sending and answer.forgot_session and "id" in message:
                    if self._served:
                        self._return(frame)
                    else:  # A server that keeps no session at all would be asked without end.
                        self._unanswered(message["id"], answer.failure())
                    self._end("the server ended the session")
                    return
                if message.get("method") == "initialize" and headers.SESSION in answer.headers:
                    self._session[headers.SESSION] = answer.headers[headers.SESSION]
                awaited = "method" in message and "id" in message
                if await self._read(answer, message, position):
                    return
                if not awaited and answer.status < 400:
                    return
                raise answer.failure()
        except ServerError:
            if not (position.headers and await self._resume(message, position)):
                raise

    async def _read(self, answer: Answer, request: Json, position: _Position) -> bool:
        """Pass on what the response holds, and say whether it answered the request."""
        if answer.stream is None:
            # A gateway's error says nothing of what the server behind it did.
            return answer.status < 500 and self._take(answer.body, answer, request)
        answered = False
        try:
            async for event in answer.stream:
                position.note(event)
                answered |= self._take(event.field(b"data"), answer, request)
                await self._flowing.wait()
        except events.BROKEN:
            if not answered:
                raise
        return answered

    def _take(self, data: bytes, answer: Answer, request: Json) -> bool:
        answered = False
        for frame in frames_in(frames.one_line(data)):
            if answers(frame, request.get("id")):
                answered = True
                self._learn(request.get("method"), member(frame.message, "result"))
                self._dispatch(frame._replace(reading=answer.reading))
            elif answer.status < 400:
                self._dispatch(frame)
        return answered

    def _learn(self, method: object, result: Json) -> None:
        if method == "initialize":
            if str(version := result.get("protocolVersion", "")).isprintable() and version:
                self._session[headers.VERSION] = str(version)
            return
        self._served = True
        if method == "tools/list" and isinstance(result.get("tools"), list):
            for name, tool in tools_on(result).items():
                self._schemas[name] = member(tool, "inputSchema")

    async def _resume(self, request: Json, position: _Position) -> bool:
        failures = 0
        while failures < 2:
            await asyncio.sleep(position.wait)
            before = position.headers
            with suppress(ServerError):
                async with self._endpoint.request("GET", self._getting(position)) as answer:
                    if await self._read(answer, request, position):
                        return True
            failures = failures + 1 if position.headers == before else 0
        return False

    async def _listen(self) -> None:
        """The stream on which a legacy server speaks unasked, if it offers one."""
        position, wait = _Position(), _RECONNECT
        while True:
            with suppress(ServerError):
                async with self._endpoint.request("GET", self._getting(position)) as answer:
                    if answer.stream is None and answer.status < 500:
                        return
                    await self._read(answer, {}, position)
            await asyncio.sleep(max(wait, position.wait))
            wait = min(wait * 2, _LONGEST_RECONNECT)

    def _getting(self, position: _Position) -> dict[str, str]:
        return {"Accept": events.MEDIA_TYPE, **self._session, **position.headers}
