"""The server's tools as one caller last saw them, and the listing that keeps that fresh."""

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from lameduck.core.contracts import digest, effect_of
from lameduck.core.mcp.answers import Json
from lameduck.core.mcp.proxied import Pinned
from lameduck.wire import frames
from lameduck.wire.listing import Link, Listing, Tools
from lameduck.wire.upstream import Rebuffed, ServerError

if TYPE_CHECKING:
    from lameduck.core.responses import Reading

LIST_TIMEOUT = 20.0
_PAUSES = (0.05, 0.25)
"""Seconds between the quick tries."""
_MAX_GONE = 1000
_RARELY = 600.0
_OWN_SHARE = 10
"""Of this many requests to a server that rations them, one may be the proxy's own."""
_MOST_SAVED = 3


class Polling:
    """How often the proxy may list of its own accord."""

    def __init__(self, every: float, *, fixed: bool) -> None:
        self.every, self._fixed = every, fixed
        self.announced = False
        """The server says when its list changes."""
        self.rationed = False
        self._used = time.monotonic()
        self._credit = 0
        """Counted in the client's requests."""

    @property
    def affordable(self) -> bool:
        return not self.rationed or self._credit >= _OWN_SHARE - 1

    def heard(self, reading: "Reading | None") -> bool:
        """Take note of an HTTP response, and say whether it was refused for a limit."""
        limited = bool(reading and reading.kind in ("rate_limited", "quota_exhausted"))
        self.rationed |= limited or bool(reading and reading.buckets)
        return limited

    def requested(self) -> None:
        """The client made a request of its own."""
        self._used = time.monotonic()
        if self.rationed:
            self._credit = min(self._credit + 1, _MOST_SAVED * _OWN_SHARE)

    def spend(self, requests: int) -> None:
        if self.rationed:
            self._credit -= requests * (_OWN_SHARE - 1)

    def while_idle(self) -> float:
        """How old a listing may get. Each gap is about twice the last, until the client is back."""
        if self._fixed:
            return self.every / 2
        idle = time.monotonic() - self._used
        return _RARELY if self.announced else min(max(self.every, idle) * 0.6, _RARELY)


class Catalogue:
    def __init__(
        self,
        polling: Polling | None = None,
        given_effect: Callable[[str], str | None] = lambda _: None,
        pinned: Callable[[Tools, str, Json | None], Pinned | None] | None = None,
    ) -> None:
        """``given_effect`` overrules what a tool's annotations say. ``pinned`` is a lock file."""
        self._pinned = pinned
        self.polling, self._given_effect = polling or Polling(_RARELY, fixed=True), given_effect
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
        self.before_cursor: dict[str | None, set[str]] = {}
        """The tools on the pages that led the client to each cursor."""

    @property
    def age(self) -> float:
        return time.monotonic() - self.tried

    @property
    def may_recover(self) -> bool:
        """Whether the latest listing failed in a way that is worth a quick try."""
        error = self.failure
        return bool(error and error.sent and not isinstance(error.__cause__, TimeoutError))

    def is_due(self, max_age: float) -> bool:
        """A list that is in doubt, or has failed, is worth a request even if they are rationed."""
        needed = not self.known or self.failure or self.tried == -float("inf")
        return self.age > max_age and bool(needed or self.polling.affordable)

    def effect(self, tool: str) -> str:
        return self.effects.get(tool) or self._given_effect(tool) or "write"

    def pin(self, tool: str, arguments: Json | None) -> Pinned | None:
        """Why a lock file holds this call back or, with no arguments, some call to this tool."""
        return self._pinned(self.tools, tool, arguments) if self._pinned else None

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
        self.effects = {
            name: self._given_effect(name) or effect_of(tool) for name, tool in self.tools.items()
        }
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
        self.polling.spend(1)
        listing = await _patiently(link)
        self.polling.spend(listing.pages - 1)
        if listing.pages > 1 and not self.tools.keys() <= listing.tools.keys():
            self.polling.spend(listing.pages)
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
