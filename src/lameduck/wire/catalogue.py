"""The server's tools as one caller last saw them, and the listing that keeps that fresh."""

import asyncio
import time

from lameduck.core.contracts import digest, effect_of
from lameduck.core.mcp.answers import Json
from lameduck.wire import frames
from lameduck.wire.listing import Link, Listing, Tools
from lameduck.wire.upstream import Rebuffed, ServerError

LIST_TIMEOUT = 20.0
_PAUSES = (0.05, 0.25)
"""Seconds between the quick tries."""
_MAX_GONE = 1000


class Catalogue:
    def __init__(self) -> None:
        self.tools: Tools = {}
        self.contracts: dict[str, str] = {}
        self.effects: dict[str, str] = {}
        self.gone: Tools = {}
        self.known = False
        """The server has listed its tools at least once."""
        self.failure: ServerError | None = None
        """Why the latest listing failed, if it did."""
        self._encoded = b""
        self.tried = -float("inf")
        self.turn = asyncio.Lock()
        """Held while listing, so that those who ask together share one listing."""

    @property
    def age(self) -> float:
        return time.monotonic() - self.tried

    def doubt(self) -> None:
        self.tried = -float("inf")

    async def fetch(self, link: Link) -> Listing | None:
        """List the tools, with a few quick tries. None leaves the reason in `failure`."""
        try:
            return await self._tries(link)
        except Rebuffed:
            raise
        except ServerError as error:
            self.failure, self.tried = error, time.monotonic()
            return None

    def take(self, listing: Listing) -> bool:
        """Take a whole listing as today's, and say whether anything in it is new."""
        self.known, self.failure, self.tried = True, None, time.monotonic()
        old, self.tools = self.tools, listing.tools
        before, self._encoded = self._encoded, frames.encode(listing.tools)
        if before == self._encoded:
            return False
        self.contracts = {
            name: self.contracts[name] if _same(tool, old.get(name)) else digest(tool)
            for name, tool in self.tools.items()
        }
        self.effects = {name: effect_of(tool) for name, tool in self.tools.items()}
        gone = [pair for pair in (self.gone | old).items() if pair[0] not in self.tools]
        self.gone = dict(gone[-_MAX_GONE:])
        return True

    async def _tries(self, link: Link) -> Listing:
        for pause in _PAUSES if self.known else ():
            try:
                return await self._list(link)
            except ServerError as error:
                if not error.sent or isinstance(error.__cause__, TimeoutError):
                    raise
            await asyncio.sleep(pause)
        return await self._list(link)

    async def _list(self, link: Link) -> Listing:
        listing = await _patiently(link)
        if listing.paged and not self.tools.keys() <= listing.tools.keys():
            return listing.confirmed_by(await _patiently(link))
        return listing


def _same(tool: Json, old: Json | None) -> bool:
    return frames.encode(tool) == frames.encode(old)  # Not ==, to which 1 is True.


async def _patiently(link: Link) -> Listing:
    """A server that is at work on a call gets as long as that takes."""
    await asyncio.sleep(0)  # The timeout needs a task: see `Background.start`.
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check(was_busy: bool) -> None:
        nonlocal timer
        if was_busy or link.busy:
            timer = loop.call_later(LIST_TIMEOUT, check, link.busy)
        else:
            limit.reschedule(loop.time())

    timer = loop.call_later(LIST_TIMEOUT, check, False)
    try:
        async with asyncio.timeout(None) as limit:
            return await link.list_tools()
    except TimeoutError as error:
        why = f"the server did not list its tools in {LIST_TIMEOUT:g} seconds"
        raise ServerError(why) from error
    finally:
        timer.cancel()
