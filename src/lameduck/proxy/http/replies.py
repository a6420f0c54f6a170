"""A response that is read from the server by a task of its own, which can outlive the client's."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress

from lameduck.wire.background import Background
from lameduck.wire.frames import Frame
from lameduck.wire.http import events
from lameduck.wire.http.endpoint import Answer, frames_in
from lameduck.wire.http.events import StreamEvent

_BUFFERED = 16
_LONGEST_LINGER = 3600.0
_reading = Background()

_Part = Answer | StreamEvent | Exception | None


class PendingReply:
    """The proxy can send notifications before the server's response, and answer in its place."""

    def __init__(self, response: AbstractAsyncContextManager[Answer]) -> None:
        self._parts = asyncio.Queue[_Part](_BUFFERED)
        self._wanted = True
        self._task = _reading.spawn(self._read(response))
        self._timer: asyncio.TimerHandle | None = None

    def tell(self, notification: Frame) -> None:
        with suppress(asyncio.QueueFull):
            self._parts.put_nowait(events.event(notification))

    def after(self, seconds: float, instead: Callable[[], Awaitable[Frame | None]]) -> None:
        """If the server takes longer, end the response with what ``instead`` gives."""

        async def stand_in() -> None:
            if frame := await instead():
                await self._put(Answer.of(frame))

        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(seconds, lambda: _reading.spawn(stand_in()))

    async def answer(self, unanswered: Callable[[Answer], Frame]) -> Answer:
        """Once a stream has begun, ``unanswered`` gives the frame that stands for an HTTP error."""
        first = await self._next()
        if isinstance(first, Answer) and first.stream is None:
            return first
        if isinstance(first, Answer):
            return Answer(first.status, first.headers, stream=self._stream(None, unanswered))
        return Answer.streaming(self._stream(first, unanswered))

    def close(self, *, read_on: bool) -> bool:
        """Returns whether the client has missed a part."""
        missed, self._wanted = False, False
        while not self._parts.empty():
            missed |= self._parts.get_nowait() is not None
        if self._timer:
            self._timer.cancel()
        if read_on:
            timer = asyncio.get_running_loop().call_later(_LONGEST_LINGER, self._task.cancel)
            self._task.add_done_callback(lambda _: timer.cancel())
        else:
            self._task.cancel()
        return missed

    async def _stream(
        self, first: StreamEvent | None, unanswered: Callable[[Answer], Frame]
    ) -> AsyncIterator[StreamEvent]:
        part = first or await self._next()
        while part:
            if isinstance(part, StreamEvent):
                yield part
            elif part.stream is None:
                answered = part.status < 400 and frames_in(part.body)
                for frame in answered or [unanswered(part)]:
                    yield events.event(frame)
                return
            part = await self._next()

    async def _next(self) -> Answer | StreamEvent | None:
        if isinstance(part := await self._parts.get(), Exception):
            raise part
        return part

    async def _put(self, part: _Part) -> None:
        if self._wanted:
            await self._parts.put(part)

    async def _read(self, response: AbstractAsyncContextManager[Answer]) -> None:
        last: _Part = None
        try:
            async with response as answer:
                if answer.stream is None:
                    last = answer
                else:
                    await self._put(answer)
                    async for event in answer.stream:
                        await self._put(event)
        except Exception as error:
            last = error
        await self._put(last)
