"""Server-sent events, kept as they came so that they can be passed on unchanged."""

import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import ClientError, ClientPayloadError, StreamReader

from lameduck.wire.frames import MAX_FRAME, TOO_LARGE, Frame, one_line

MEDIA_TYPE = "text/event-stream"
BROKEN = ClientError

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")


class StreamEvent(NamedTuple):
    raw: bytes

    def field(self, name: bytes) -> bytes:
        lines = (line.partition(b":") for line in self.raw.splitlines())
        return b"\n".join(value.removeprefix(b" ") for key, _, value in lines if key == name)

    def carrying(self, frame: Frame) -> "StreamEvent":
        """This event, with its id, around another message."""
        kept = [line for line in self.raw.splitlines() if line and not line.startswith(b"data")]
        return StreamEvent(b"\n".join([*kept, b"data: " + one_line(frame.data), b"\n"]))


def event(frame: Frame) -> StreamEvent:
    return StreamEvent(b"event: message").carrying(frame)


async def events(stream: StreamReader) -> AsyncIterator[StreamEvent]:
    buffer = bytearray()
    async for chunk in stream.iter_any():
        start, searched = 0, max(0, len(buffer) - 2)
        buffer += chunk
        while blank := _BLANK_LINE.search(buffer, searched):
            yield StreamEvent(bytes(buffer[start : blank.end()]))
            start = searched = blank.end()
        del buffer[:start]
        _check(buffer)


async def whole(stream: StreamReader) -> bytes:
    body = bytearray()
    async for chunk in stream.iter_any():
        body += chunk
        _check(body)
    return bytes(body)


def _check(held: bytearray) -> None:
    if len(held) > MAX_FRAME:
        raise ClientPayloadError(f"the answer {TOO_LARGE}")
