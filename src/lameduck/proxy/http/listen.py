"""The proxy as an HTTP server: a reverse proxy for one MCP endpoint."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from aiohttp import web
from yarl import URL

from lameduck.proxy.client import ProxiedClient
from lameduck.proxy.http import acceptance
from lameduck.proxy.http.callers import Caller, Callers
from lameduck.proxy.http.cookies import SignInCookies
from lameduck.proxy.http.origins import OriginCheck, passed_on
from lameduck.proxy.http.recognition import Recognition
from lameduck.proxy.http.visit import Backend, Visit
from lameduck.runs.proxied.request_ids import RequestKind
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame, RequestId, Unreadable, is_id
from lameduck.wire.http import events
from lameduck.wire.http.endpoint import Answer, answers
from lameduck.wire.upstream import ServerError

_HANDSHAKE = ("initialize", "notifications/initialized", "server/discover")


@asynccontextmanager
async def listening(
    host: str,
    port: int,
    door: OriginCheck,
    backend: Backend,
    client_for: Callable[[str], ProxiedClient],
    recognition: Recognition,
) -> AsyncIterator[str]:
    """Serve until the block ends. Gives the URL for clients."""
    callers = Callers(client_for)
    server = web.Server(
        _Handler(door, backend, callers, recognition).handle,
        handler_cancellation=True,
        access_log=None,
        max_field_size=2**16,  # Some identity providers issue tokens past the default of 8 KiB.
    )
    runner = web.ServerRunner(server, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise ServerError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1], path="/mcp"))
    finally:
        await runner.cleanup()
        await callers.close()
        await backend.close()


class _Handler:
    def __init__(
        self, door: OriginCheck, backend: Backend, callers: Callers, recognition: Recognition
    ) -> None:
        self._recognition = recognition
        self._door, self._backend, self._callers = door, backend, callers
        self._paths = {"", "/mcp", backend.path.rstrip("/")}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if objection := self._door.objection(request.headers):
            return await _respond(request, Answer.error(403, objection))
        if request.path.rstrip("/") not in self._paths:
            return await self._elsewhere(request)
        try:
            body = await events.whole(request.content)
        except events.BROKEN:
            return await _respond(request, Answer.error(413, f"The frame {frames.TOO_LARGE}."))
        # Only what was judged goes on, so no other method may carry a body.
        read = frames.read(body) if request.method == "POST" else Frame({}, b"")
        if isinstance(read, Unreadable):
            refusal = Answer.error(400, f"The frame {read.problem}.", frames.PARSE_ERROR)
            return await _respond(request, refusal)
        query = URL().with_query(request.query) if request.query_string else None
        first = next(iter(read), Frame({}, b"")) if isinstance(read, list) else read
        method, sent = first.message.get("method"), passed_on(request.headers)
        cookies = self._recognition.cookies(request.headers)
        who = await self._recognition.identify(cookies, request.query)
        kind = _kind_of(request, read)
        ask = partial(acceptance.objection, self._backend, sent, query, first)
        credential: str | Answer | None = None
        # Before its handshake a legacy server answers nothing else.
        if isinstance(read, list) or method not in _HANDSHAKE:
            credential = await self._recognition.caller(who, ask)
        if isinstance(credential, Answer):
            # A call would escape its caller's holds and revocations. The server judges the rest.
            if kind == "call":
                return await _respond(request, credential)
            credential = None
        who = await self._recognition.without_ids(who, credential, kind)
        if isinstance(name := await self._recognition.name(who, credential), Answer):
            return await _respond(request, name)
        with self._callers.visiting(name) as caller:
            self._recognition.note_relatives(who, caller.client.run.terms)
            signs = self._recognition.signs(who, request.headers.get("User-Agent", ""))
            shared = (self._backend, caller, signs, self._callers.background, sent)
            visit = partial(Visit, *shared, query)
            if isinstance(read, list):
                return await _batch(request, read, visit)
            return await _single(request, read, caller, visit(read), cookies)

    async def _elsewhere(self, request: web.BaseRequest) -> web.StreamResponse:
        """Only OAuth's discovery documents: any other path might be a way round the gate."""
        path = request.path
        if request.method in ("GET", "OPTIONS") and path.startswith("/.well-known/"):
            at = URL.build(path=path)
            if ".." not in path.split("/"):
                with suppress(ServerError):
                    sending = passed_on(request.headers)
                    async with self._backend.request(request.method, sending, at=at) as answer:
                        return await _respond(request, answer)
        return await _respond(request, Answer.error(404, "The MCP endpoint is /mcp."))


def _kind_of(request: web.BaseRequest, read: Frame | list[Frame]) -> RequestKind:
    if isinstance(read, list) or read.message.get("method") == "tools/call":
        return "call"
    if request.method != "POST" or read.message.get("method") == eras.LISTEN:
        return "stream"
    return "greeting" if read.message.get("method") in eras.GREETINGS else "other"


async def _single(
    request: web.BaseRequest, frame: Frame, caller: Caller, visit: Visit, cookies: SignInCookies
) -> web.StreamResponse:
    async def tell(subscription: RequestId | None, response: web.StreamResponse) -> None:
        with suppress(ConnectionError):
            async for _ in caller.client.changes(visit):
                await response.write(events.event(eras.tools_changed(subscription)).raw)

    async with visit.answer(request.method) as answer:
        await cookies.answered(frame.message, answer.headers)
        if frame.message.get("method") == eras.LISTEN and eras.wants_tool_changes(frame.message):
            return await _respond(request, answer, partial(tell, frame.message.get("id")))
        if request.method == "GET" and "Last-Event-ID" not in request.headers:
            return await _respond(request, answer, partial(tell, None))
        return await _respond(request, answer)


async def _batch(
    request: web.BaseRequest, batch: list[Frame], visit: Callable[[Frame], Visit]
) -> web.StreamResponse:
    """Each message goes on by itself. The answers come back as one array if nothing else comes."""
    rejected: list[Answer] = []

    async def replies() -> AsyncGenerator[Frame]:
        for frame in batch:
            asked = frame.message.get("id") if "method" in frame.message else None
            async with visit(frame).answer("POST") as answer:
                if answer.status >= 400 and frame is batch[0]:
                    rejected.append(answer)
                    return
                async for reply in answer.messages():
                    if answer.status < 400 or answers(reply, asked):
                        asked = None if answers(reply, asked) else asked
                        yield reply
                if is_id(asked):
                    yield frames.error(asked, frames.INTERNAL_ERROR, str(answer.failure()))

    async def streamed(rest: AsyncIterator[Frame]) -> AsyncIterator[events.StreamEvent]:
        for frame in held:
            yield events.event(frame)
        async for frame in rest:
            yield events.event(frame)

    held: list[Frame] = []
    async with aclosing(replies()) as coming:
        async for reply in coming:
            held.append(reply)
            if "method" in reply.message:
                return await _respond(request, Answer.streaming(streamed(coming)))
    if rejected:
        return await _respond(request, rejected[0])
    if not held:
        return web.Response(status=202)
    return web.Response(body=frames.array(held), content_type="application/json")


async def _respond(
    request: web.BaseRequest,
    answer: Answer,
    beside: Callable[[web.StreamResponse], Coroutine[None, None, None]] | None = None,
) -> web.StreamResponse:
    """Send a response. `beside` may write to a stream too, for as long as it lasts."""
    headers = passed_on(answer.headers)
    if answer.stream is None:
        return web.Response(status=answer.status, headers=headers, body=answer.body)
    response = web.StreamResponse(status=answer.status, headers=headers)
    writer = None
    try:
        await response.prepare(request)
        # On a subscription, nothing may come before the acknowledgement.
        if beside and request.method == "GET":
            writer = asyncio.create_task(beside(response))
        async for event in answer.stream:
            await response.write(event.raw)
            if beside and not writer and event.field(b"data"):
                writer = asyncio.create_task(beside(response))
    except ConnectionError:
        pass
    finally:
        if writer:
            writer.cancel()
    return response
