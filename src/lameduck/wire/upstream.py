"""A connection to a server, whichever way it is reached."""

import asyncio
import itertools
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lameduck.core.mcp.answers import Json
from lameduck.errors import LameduckError
from lameduck.wire import frames
from lameduck.wire.frames import Frame, RequestId, Unreadable

if TYPE_CHECKING:
    from lameduck.core.responses import Reading, Rule

log = logging.getLogger("lameduck.proxy")


class ServerError(LameduckError):
    """The server could not be started or reached, or gave no usable answer."""

    def __init__(self, why: str, *, sent: bool = True, reading: "Reading | None" = None) -> None:
        super().__init__(why)
        self.sent = sent  # False only if the request is known to have had no effect
        self.reading = reading


class Rebuffed(ServerError):
    """The server turned away the client's credential or session. The client must hear it as is."""


@dataclass(frozen=True)
class Command:
    """A server that is started as a child process. `env` is added to the environment."""

    argv: Sequence[str]
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | None = None


@dataclass(frozen=True)
class Address:
    """A server that speaks Streamable HTTP."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    rules: "Sequence[Rule]" = ()
    """For reading its responses, before the built-in ones."""
    name: str = field(default="", compare=False)
    """What the user calls it, if anything."""


class Listener:
    """Receives what a server sends, other than answers to `Upstream.ask`."""

    def received(self, frame: Frame) -> None:
        """The server sent a message."""

    def unanswered(self, request_id: RequestId, error: ServerError) -> None:
        """No answer to this request will come."""

    def returned(self, frame: Frame) -> None:
        """The connection was already ending, and the server never saw this message."""

    def ended(self, why: str) -> None:
        """The server is gone, and with it all that it knew of this connection."""


class Upstream(ABC):
    """One life of a connection. After `Listener.ended`, make another."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.ending: str | None = None
        self._asked: dict[RequestId, asyncio.Future[Frame]] = {}
        self._prefix = f"lameduck-{os.urandom(4).hex()}-"
        self._numbers = itertools.count(1)

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    def send(self, frame: Frame) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def throttle(self, paused: bool) -> None:
        """Stop or go on reading, so that a slow client does not fill the memory."""

    async def ask(self, method: str, params: Json) -> Frame:
        """Make a request under an id that no client uses, and return the whole answer."""
        if self.ending:
            raise ServerError(self.ending)
        request_id = f"{self._prefix}{next(self._numbers)}"
        answer = self._asked[request_id] = asyncio.Future[Frame]()
        try:
            self.send(frames.request(request_id, method, params))
            return await answer
        finally:
            del self._asked[request_id]

    def _arrived(self, data: bytes | Unreadable) -> None:
        read = frames.read(data)
        if not isinstance(read, Unreadable):
            for frame in read if isinstance(read, list) else (read,):
                self._dispatch(frame)
        elif read.id is not None:
            self._unanswered(read.id, ServerError(f"the server's answer {read.problem}"))
        else:
            _noise(read.head)

    def _dispatch(self, frame: Frame) -> None:
        message = frame.message
        if message.get("jsonrpc") != "2.0":
            _noise(frame.data)
        elif "method" in message or not self._is_own(message.get("id")):
            self.listener.received(frame)
        elif (answer := self._asked.get(message["id"])) and not answer.done():
            answer.set_result(frame)

    def _unanswered(self, request_id: RequestId, error: ServerError) -> None:
        if not self._is_own(request_id):
            self.listener.unanswered(request_id, error)
        elif (answer := self._asked.get(request_id)) and not answer.done():
            answer.set_exception(error)

    def _return(self, frame: Frame) -> None:
        if not self._is_own(frame.message.get("id")):
            self.listener.returned(frame)

    def _end(self, why: str) -> None:
        if self.ending is None:
            self.ending = why
            for request_id in self._asked:
                self._unanswered(request_id, ServerError(why))
            self.listener.ended(why)

    def _is_own(self, request_id: object) -> bool:
        return isinstance(request_id, str) and request_id.startswith(self._prefix)


def _noise(data: bytes) -> None:
    log.warning(
        "the server wrote something other than MCP: %r", data[:200].decode(errors="replace")
    )
