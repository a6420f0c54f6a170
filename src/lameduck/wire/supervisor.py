"""A server that, to its client, never goes away."""

import asyncio

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame, RequestId, is_id
from lameduck.wire.upstream import Address, Command, Listener, ServerError, Upstream, log

_START_TIMEOUT = 120
_NO_WORK = ("server/discover", "tools/list")
"""These may never be answered, and the client has stopped waiting for them."""


def connect(target: Command | Address, listener: Listener) -> Upstream:
    if isinstance(target, Command):
        from lameduck.wire.child import Child

        return Child(target, listener)
    from lameduck.wire.http.remote import Remote

    return Remote(target, listener)


class Supervisor(Listener):
    """Starts the server again when it is needed, and repeats what the client had set up.

    Every request that is sent ends in `Listener.received`, `unanswered` or `returned`.
    """

    def __init__(self, target: Command | Address, listener: Listener) -> None:
        self._target = target
        self._listener = listener
        self._upstream = connect(target, self)
        self._starting: asyncio.Task[None] | None = None
        self._closed = False
        self._queue: list[Frame] = []
        self._sent: dict[RequestId, Json] = {}
        self._asked_of_client: set[RequestId] = set()
        self._hello: Json | None = None
        self._settings: dict[str, Json] = {}
        self._subscriptions: dict[RequestId, Frame] = {}
        self._acknowledged: set[RequestId] = set()

    @property
    def busy(self) -> bool:
        """Many servers do one thing at a time, so silence is then no sign of a fault."""
        working = (request["method"] not in _NO_WORK for request in self._sent.values())
        return bool(self._starting) or any(working)

    async def open(self) -> None:
        await self._upstream.open()

    async def close(self) -> None:
        self._closed = True
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
            self._starting = None  # A task that is cancelled before it begins never tidies up.
        await self._upstream.close()
        self._give_up("the proxy is stopping")

    def throttle(self, paused: bool) -> None:
        self._upstream.throttle(paused)

    async def ask(self, method: str, params: Json) -> Frame:
        if starting := self._restarted():
            await asyncio.wait([starting])
        if self._closed:
            raise ServerError("the proxy is stopping", sent=False)
        return await self._upstream.ask(method, params)

    def send(self, frame: Frame) -> None:
        message = frame.message
        request_id = message.get("id")
        if "method" not in message:
            # An answer is for the life of the server that asked.
            if is_id(request_id) and request_id in self._asked_of_client:
                self._asked_of_client.remove(message["id"])
                self._upstream.send(frame)
        elif message["method"] == eras.CANCELLED:
            self._cancel(frame)
        elif self._starting or self._upstream.ending:
            self._queue.append(frame)
            if not self._restarted():
                self._give_up("the proxy is stopping")
        else:
            if message["method"] == eras.LISTEN and is_id(request_id):
                self._subscriptions[message["id"]] = frame
            elif is_id(request_id):
                self._sent[message["id"]] = message
            self._upstream.send(frame)

    def received(self, frame: Frame) -> None:
        message = frame.message
        request_id = message.get("id")
        if message.get("method") == eras.ACKNOWLEDGED:
            subscription = member(message, "params", "_meta").get(eras.SUBSCRIPTION)
            if is_id(subscription) and subscription in self._subscriptions:
                if subscription in self._acknowledged:
                    return
                self._acknowledged.add(subscription)
        elif message.get("method") == eras.CANCELLED:
            subscription = member(message, "params").get("requestId")
            if is_id(subscription) and subscription in self._subscriptions:
                self._forget(subscription)
        elif "method" in message:
            if is_id(request_id):
                self._asked_of_client.add(message["id"])
        elif is_id(request_id) and (request := self._forget(message["id"])) and "result" in message:
            self._remember(request)
        self._listener.received(frame)

    def unanswered(self, request_id: RequestId, error: ServerError) -> None:
        self._forget(request_id)
        self._listener.unanswered(request_id, error)

    def returned(self, frame: Frame) -> None:
        request_id = frame.message.get("id")
        if "method" in frame.message and is_id(request_id) and request_id in self._sent:
            del self._sent[frame.message["id"]]
            if frame.message["method"] == "tools/call":
                self._listener.returned(frame)  # It may mean something else to the next server.
            else:
                self._queue.append(frame)

    def ended(self, why: str) -> None:
        for request_id in list(self._sent):
            self.unanswered(request_id, ServerError(why))
        while self._asked_of_client:
            withdrawn = {"requestId": self._asked_of_client.pop(), "reason": why}
            self._listener.received(frames.notification(eras.CANCELLED, withdrawn))
        if not self._closed and not self._starting:
            self._listener.ended(why)
            if self._queue:
                self._restarted()

    def _cancel(self, frame: Frame) -> None:
        request_id = member(frame.message, "params").get("requestId")
        for queued in self._queue:
            if is_id(request_id) and queued.message.get("id") == request_id:
                self._queue.remove(queued)
                self.unanswered(queued.message["id"], ServerError("it was cancelled", sent=False))
                return
        if is_id(request_id):
            self._forget(frame.message["params"]["requestId"])
        if not self._starting and not self._upstream.ending:
            self._upstream.send(frame)

    def _forget(self, request_id: RequestId) -> Json | None:
        self._subscriptions.pop(request_id, None)
        self._acknowledged.discard(request_id)
        return self._sent.pop(request_id, None)

    def _remember(self, request: Json) -> None:
        params = member(request, "params")
        match request["method"]:
            case "initialize":
                self._hello = params
            case "logging/setLevel":
                self._settings["level"] = request
            case "resources/subscribe":
                self._settings[f"uri {params.get('uri')}"] = request
            case "resources/unsubscribe":
                self._settings.pop(f"uri {params.get('uri')}", None)

    def _restarted(self) -> asyncio.Task[None] | None:
        if self._upstream.ending and not self._starting and not self._closed:
            self._starting = asyncio.create_task(self._restart())
        return self._starting

    async def _restart(self) -> None:
        try:
            await self._upstream.close()
            self._upstream = connect(self._target, self)
            async with asyncio.timeout(_START_TIMEOUT):
                await self._upstream.open()
                await self._replay(self._upstream)
        except (ServerError, TimeoutError) as error:
            why = str(error) or f"the server did not start in {_START_TIMEOUT} seconds"
            log.error("%s", why)
            await self._upstream.close()
            self._upstream.ending = why
            self._give_up(why)
        finally:
            self._starting = None
        queued, self._queue = self._queue, []
        for frame in queued:
            self.send(frame)

    async def _replay(self, upstream: Upstream) -> None:
        if self._hello is not None:
            answer = (await upstream.ask("initialize", self._hello)).message
            if "result" not in answer:
                why = member(answer, "error").get("message")
                raise ServerError(f"the restarted server refused the client's handshake: {why}")
            upstream.send(frames.notification("notifications/initialized"))
        for request in list(self._settings.values()):
            await upstream.ask(request["method"], member(request, "params"))
        for frame in list(self._subscriptions.values()):
            upstream.send(frame)

    def _give_up(self, why: str) -> None:
        queued, self._queue = self._queue, []
        for frame in queued:
            if is_id(frame.message.get("id")):
                self.unanswered(frame.message["id"], ServerError(why, sent=False))
