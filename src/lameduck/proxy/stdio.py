"""One client and one server, each on a stream, with the gate between them."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras, frames
from lameduck.wire.background import Background, logged
from lameduck.wire.frames import Frame, RequestId, Unreadable, is_id
from lameduck.wire.listing import Listing, list_tools
from lameduck.wire.supervisor import Supervisor
from lameduck.wire.upstream import Address, Command, Listener, ServerError, log

if TYPE_CHECKING:
    from lameduck.proxy.client import ProxiedClient
    from lameduck.proxy.exchange import Exchange
    from lameduck.wire.login.token_file import TokenFile

# How many cancelled calls are watched for a late answer.
_MAX_CANCELLED = 1000


@dataclass
class _Batch:
    """A batch goes on one message at a time, and its answers go back together."""

    waiting: int = 1
    answers: list[Frame] = field(default_factory=list)


@dataclass(slots=True)
class _Request:
    frame: Frame
    batch: _Batch | None
    exchange: "Exchange | None" = None
    forwarded: bool = False
    cancelled: bool = False
    returned: bool = False

    @property
    def message(self) -> Json:
        return self.frame.message


@dataclass
class _ServerLife:
    spoke: bool = False
    probed: bool = False
    """The last request was the modern era's probe."""
    ended: float = -math.inf


def _token_file(target: Command | Address) -> "TokenFile | None":
    if isinstance(target, Command):
        return None
    from lameduck.wire.login.token_file import TokenFile

    return TokenFile(target.url)


class StdioProxy(Listener):
    """Passes on what it does not judge as it came, and leaves no request without an answer."""

    client: "ProxiedClient"
    route: "Callable[[Frame, StdioProxy], Exchange | None]"
    """Like `client`, it is set once the server is starting."""

    def __init__(self, target: Command | Address, write: Callable[[bytes], None]) -> None:
        self.server = Supervisor(target, self)
        self.failed = asyncio.Event()
        self.failure: str | None = None
        """Why the server is not worth starting again."""
        self._write = write
        self._lines = frames.Lines()
        self._requests: dict[RequestId, _Request] = {}
        self._cancelled: dict[RequestId, _Request] = {}
        self._tasks = Background()
        # Calls reach the server in the order that they were made.
        self._turn = asyncio.Lock()
        # Where the client hears of changes: None for the legacy era, else a subscription's id.
        self._ears: set[RequestId | None] = set()
        self._last_judged: Json = {}
        self._life = _ServerLife()
        self._tokens = _token_file(target)

    @property
    def busy(self) -> bool:
        return self.server.busy

    async def drained(self) -> None:
        """Wait until every request that will be answered has been."""
        self.client.results.hung_up = True
        while self._tasks or any(
            it.message["method"] != eras.LISTEN for it in self._requests.values()
        ):
            await asyncio.sleep(0.005)

    async def close(self) -> None:
        for request in list(self._requests.values()):
            if request.exchange and not request.forwarded:
                request.exchange.cancel()
        await self.server.close()
        await self._tasks.finish()
        await self.client.close()

    async def list_tools(self) -> Listing:
        return await list_tools(self.server.ask, eras.envelope(self._last_judged))

    async def tell_changes(self) -> None:
        async for _ in self.client.changes(self):
            for subscription in self._ears:
                self._write(eras.tools_changed(subscription).data)

    def feed(self, chunk: bytes) -> None:
        """Take bytes from the client."""
        for line in self._lines.feed(chunk):
            read = frames.read(line)
            if isinstance(read, Frame):
                self._take(read, None)
            elif isinstance(read, Unreadable):
                log.warning("the client sent a frame that %s", read.problem)
                why = f"The frame {read.problem}."
                self._write(frames.error(read.id, frames.PARSE_ERROR, why).data)
            else:
                batch = _Batch()
                for frame in read:
                    self._take(frame, batch)
                self._count(batch)

    def received(self, frame: Frame) -> None:
        self._life.spoke = True
        message = frame.message
        if "method" in message:
            self._pass_on(frame)
        elif not is_id(message.get("id")) or not (request := self._close(message["id"])):
            self._write(frame.data)
        elif request.exchange:
            self._tasks.start(self._reply_later(request, request.exchange.answered(frame)))
        else:
            self._plain_answer(request, frame)

    def unanswered(self, request_id: RequestId, error: ServerError) -> None:
        self._ears.discard(request_id)
        if not (request := self._close(request_id)):
            return
        if request.exchange:
            self._tasks.start(self._reply_later(request, request.exchange.failed(error)))
        else:
            self._reply(request, frames.error(request_id, frames.INTERNAL_ERROR, str(error)))

    def returned(self, frame: Frame) -> None:
        request_id = frame.message["id"]
        request = self._requests.get(request_id)
        unsent = ServerError("the server was restarting", sent=False)
        again = request and not request.returned and self.route(request.frame, self)
        if not (request and again and (first := request.exchange)):
            self.unanswered(request_id, unsent)
            return
        request.exchange, request.forwarded, request.returned = again, False, True

        async def judge_again() -> None:
            await first.failed(unsent)
            self.client.catalogue.doubt()
            await self._admit(request, again)

        self._tasks.spawn(judge_again())

    def ended(self, why: str) -> None:
        # Old servers crash on the modern era's probe, and work when the client falls back.
        if self._life.spoke or self._life.probed:
            self._life.probed = False
            log.warning("%s; it will be started again", why)
            # A server that dies again at once waits for the next request or poll.
            poll = self.client.catalogue.polling.every
            self.client.server_ended(list_now=time.monotonic() > self._life.ended + poll)
            self._life.ended = time.monotonic()
        else:
            self.failure = f"{why} before it answered"
            self.failed.set()

    def _take(self, frame: Frame, batch: _Batch | None) -> None:
        message = frame.message
        method, request_id = message.get("method"), message.get("id")
        if method is None or not is_id(request_id):
            if method == "tools/call":
                self._write(frames.error(None, frames.INVALID_REQUEST, frames.NEEDS_ID).data)
            elif request_id == eras.WHICH_SDK["id"]:
                self.client.results.answered_ping(message)
            elif method != eras.CANCELLED or self._cancel(member(message, "params")):
                self.server.send(frame)
            return
        request = _Request(frame, batch)
        if batch:
            batch.waiting += 1
        if request_id in self._requests:
            why = "A request with this id is still under way."
            self._reply(request, frames.error(request_id, frames.INVALID_REQUEST, why))
            return
        self._cancelled.pop(message["id"], None)
        self._requests[message["id"]] = request
        self._life.probed = method == "server/discover"
        if method == "initialize":
            self.client.results.greeted(message)
        request.exchange = self.route(frame, self)
        if request.exchange:
            self._last_judged = message
            if self._tokens and self._tokens.is_new():
                self._tasks.start(self._signed_in())
            self._tasks.start(self._admit(request, request.exchange))
        else:
            request.forwarded = True
            self.server.send(frame)

    async def _signed_in(self) -> None:
        """What was refused to the last token may be granted to this one."""
        from lameduck.capabilities import widening

        client, run = self.client, self.client.run
        if client.catalogue.failure:
            client.catalogue.doubt()
        async with self._turn:
            await logged(client.drive(lambda: widening.doubt(run.access, f"{run.server}/*")))

    async def _admit(self, request: _Request, exchange: "Exchange") -> None:
        exchange.tell = self._tell
        if reply := await exchange.admit(self._turn):
            if not request.cancelled:
                del self._requests[request.message["id"]]
                self._reply(request, reply)
        else:
            request.forwarded = True
            self.server.send(exchange.request)
            if patience := exchange.patience():
                asyncio.get_running_loop().call_later(patience, self._tire, request)

    def _tire(self, request: _Request) -> None:
        """Answer without the server. What it sends later is still heard, but not passed on."""
        request_id, exchange = request.message["id"], request.exchange
        if exchange and self._requests.get(request_id) is request:
            self.unanswered(request_id, ServerError("the server is slow to answer"))
            self._watch(_Request(request.frame, None, exchange, cancelled=True))

    def _watch(self, request: _Request) -> None:
        self._cancelled[request.message["id"]] = request
        if len(self._cancelled) > _MAX_CANCELLED:
            del self._cancelled[next(iter(self._cancelled))]

    def _tell(self, notification: Frame) -> None:
        self._write(notification.data)

    def _cancel(self, params: Json) -> bool:
        """Note a cancellation, and say whether the server has to hear of it."""
        if not is_id(params.get("requestId")):
            return True
        self._ears.discard(params["requestId"])
        if not (request := self._requests.pop(params["requestId"], None)):
            self.client.cancelled_late(params["requestId"])
            return True
        request.cancelled = True
        if request.batch:
            self._count(request.batch)
            request.batch = None
        if request.exchange:
            request.exchange.cancel(meant=eras.is_meant(params))
            if request.forwarded:
                self._watch(request)
        return request.forwarded

    def _close(self, request_id: RequestId) -> _Request | None:
        request = self._requests.get(request_id)
        if request and request.forwarded:
            return self._requests.pop(request_id)
        return self._cancelled.pop(request_id, None)

    def _pass_on(self, frame: Frame) -> None:
        if frame.message["method"] == eras.CANCELLED:
            self._end_subscription(member(frame.message, "params").get("requestId"))
        elif frame.message["method"] == eras.ACKNOWLEDGED:
            self.client.catalogue.polling.announced |= eras.wants_tool_changes(frame.message)
            subscription = member(frame.message, "params", "_meta").get(eras.SUBSCRIPTION)
            listen = self._requests.get(subscription) if is_id(subscription) else None
            if listen and eras.wants_tool_changes(listen.message):
                self._ears.add(subscription)
                frame = eras.acknowledging_changes(listen.message["id"], frame)
        else:
            self.client.overhear(frame.message)
        self._write(frame.data)

    def _end_subscription(self, subscription: object) -> None:
        listen = self._requests.get(subscription) if is_id(subscription) else None
        if listen and listen.message["method"] == eras.LISTEN:
            self._ears.discard(listen.message["id"])
            del self._requests[listen.message["id"]]
            self.client.catalogue.polling.announced = False

    def _plain_answer(self, request: _Request, frame: Frame) -> None:
        method, request_id = request.message["method"], request.message["id"]
        if method in eras.GREETINGS:
            self.client.catalogue.polling.announced |= eras.announces_changes(frame.message)
            frame = eras.promising_changes(frame)
            if method == "initialize" and "result" in frame.message:
                self._ears.add(None)
        elif method == eras.LISTEN:
            self._ears.discard(request_id)
            if eras.must_listen_alone(request.message, frame.message):
                request.forwarded = False
                self._requests[request_id] = request
                self._ears.add(request_id)
                self._write(eras.acknowledging_changes(request_id).data)
                return
        self._reply(request, frame)
        if method == "initialize" and eras.may_be_old_sdk(request.message):
            self._tell(Frame.of(eras.WHICH_SDK))

    async def _reply_later(self, request: _Request, reply: Coroutine[Any, Any, Frame]) -> None:
        self._reply(request, await reply)

    def _reply(self, request: _Request, frame: Frame) -> None:
        if request.batch:
            request.batch.answers.append(frame)
            self._count(request.batch)
        elif not request.cancelled:
            self._write(frame.data)

    def _count(self, batch: _Batch) -> None:
        batch.waiting -= 1
        if not batch.waiting and batch.answers:
            self._write(frames.array(batch.answers))
