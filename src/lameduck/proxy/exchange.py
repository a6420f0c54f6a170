"""One request that the gate has a part in, from the client's frame to the client's answer."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from lameduck.core.mcp.answers import Json, member
from lameduck.errors import Refused
from lameduck.proxy.client import ProxiedClient
from lameduck.wire import eras, frames, refusals
from lameduck.wire.background import logged, report
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Link
from lameduck.wire.upstream import Rebuffed, ServerError

Turn = AbstractAsyncContextManager[object]
_ANY_ORDER = nullcontext()
_PROGRESS_EVERY = 5.0


class Exchange:
    """A transport calls `admit`, and if it then sends `request`, `answered` or `failed`.

    It may `cancel` at any time, and a late answer may still follow. None of these may be
    interrupted, and whatever goes wrong in them, the client gets an answer.
    """

    tool: str | None = None
    code: str | None = None
    """The code of the refusal that the client is given, if it is given one."""
    stood_in = False
    """It has a good answer for the client, although the server failed."""
    may_be_cancelled = False
    """A cancellation came that may be for this request or another. It goes on all the same."""
    tell: Callable[[Frame], None] | None = None
    """Set by a transport, to send the client a notification before the answer."""
    _told = -_PROGRESS_EVERY
    _progress = 0

    def __init__(self, client: ProxiedClient, request: Frame, link: Link) -> None:
        self.client, self.request, self.link = client, request, link
        self.params = member(request.message, "params")
        self.cancelled = asyncio.Event()
        self._busy = asyncio.Lock()

    def patience(self) -> float | None:
        """Seconds after which the transport is to take the request as `failed`, if any."""
        return None

    async def admit(self, turn: Turn = _ANY_ORDER) -> Frame | None:
        """The gate's own answer, or None to send the request on. Requests that share a `turn`
        keep their order."""
        async with self._busy:
            try:
                return await self._admit(turn)
            except Refused as refused:
                return self._refuse(refused)
            except Rebuffed:
                raise
            except Exception as error:
                report(error)
                return self._error(frames.INTERNAL_ERROR, f"Nothing was sent. {error}")

    async def answered(self, answer: Frame) -> Frame:
        async with self._busy:
            try:
                return await self._answered(answer)
            except Exception as error:
                report(error)
                return answer

    async def failed(self, failure: ServerError) -> Frame:
        async with self._busy:
            try:
                return await self._failed(failure)
            except Exception as error:
                report(error)
                return self._error(frames.INTERNAL_ERROR, str(failure))

    def cancel(self, *, meant: bool = True) -> None:
        """The client no longer waits: because it `meant` to stop, or lost its connection."""

        async def record() -> None:
            async with self._busy:
                await logged(self._cancel(meant))

        self.cancelled.set()
        self.client.background.start(record())

    async def _admit(self, turn: Turn) -> Frame | None:
        return None

    async def _answered(self, answer: Frame) -> Frame:
        return answer

    async def _failed(self, failure: ServerError) -> Frame:
        return self._error(frames.INTERNAL_ERROR, str(failure))

    async def _cancel(self, meant: bool) -> None:
        pass

    async def _wait(self, seconds: float, why: str) -> None:
        """Until then, or a cancellation. Progress keeps the client from timing out."""
        await asyncio.sleep(0)  # The timeout needs a task: see `Background.start`.
        end, token = time.monotonic() + seconds, member(self.params, "_meta").get("progressToken")
        while (now := time.monotonic()) < end and not self.cancelled.is_set():
            if self.tell and token is not None and now >= self._told + _PROGRESS_EVERY:
                self._told, self._progress = now, self._progress + 1
                # Progress has to grow, and the server's own is still to come.
                params = {"progressToken": token, "progress": self._progress / 1e6, "message": why}
                self.tell(frames.notification("notifications/progress", params))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.cancelled.wait(), min(end - now, _PROGRESS_EVERY))

    def _refuse(self, refused: Refused) -> Frame:
        self.code = refused.code
        return self._own(refusals.refusal_result(refused))

    def _own(self, result: Json) -> Frame:
        return eras.answer(self.request.message, result)

    def _error(self, code: int, why: str) -> Frame:
        return frames.error(self.request.message["id"], code, why)
