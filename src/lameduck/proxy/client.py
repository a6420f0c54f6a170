"""The proxy's judgement for one client, whatever carries its frames."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.mcp import extension
from lameduck.core.mcp import proxied as rules
from lameduck.core.mcp.answers import Json, member
from lameduck.core.responses import Reading, standing_of
from lameduck.core.standing import LISTING, Standing
from lameduck.core.times import HOUR, moment
from lameduck.effects.awaiting import drive
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.proxy import tasks
from lameduck.proxy.notes import Notes, Results
from lameduck.proxy.reads import Reads
from lameduck.runs.proxied import counts, holds, lifetime, listings, proxied_calls
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.wire import eras
from lameduck.wire.background import Background, logged
from lameduck.wire.catalogue import Catalogue
from lameduck.wire.listing import Link, Listing, Tools
from lameduck.wire.upstream import Rebuffed

T = TypeVar("T")

FRESH = 1.0
"""Seconds for which a listing is good for a write."""
_KEPT_LISTED = HOUR


class _Watcher(asyncio.Event):
    """One stream on which the client hears that the list has changed. It is set to wake it."""

    changed = False


class ProxiedClient:
    def __init__(self, run: ProxiedRun, guard: str, catalogue: Catalogue) -> None:
        self.run, self.catalogue = run, catalogue
        self.contracts: dict[str, str] = {}
        """Of what the server lists, by capability."""
        self.lessors: list[str] = []
        """The server's own tools for asking for a lease."""
        self.background = Background()
        self.tasks = tasks.Tasks(self.write, self.background)
        self.results = Results()
        self.reads = Reads(self._finish_reads, self.background)
        self.notes = Notes(run, guard)
        self._guard = guard
        self._entering = asyncio.Lock()
        self._unrecorded = False
        self._server_said = ""
        self._closed: dict[str, str] = {}
        self._watchers: set[_Watcher] = set()

    @property
    def guard(self) -> str:
        """The extra tool's name, which gives way to a tool of the server's."""
        name = self._guard
        while name in self.catalogue.tools:
            name += "_"
        return name

    @property
    def offers_standings(self) -> bool:
        """A listening proxy is a provider to its callers, who cannot see its store."""
        return self.run.shared and not self.run.observe

    @property
    def offers_leases(self) -> bool:
        return self.offers_standings and not self.lessors

    def capability(self, tool: str) -> str:
        return rules.capability(self.run.server, tool)

    def overhear(self, notification: Json) -> None:
        if notification["method"] == eras.TOOLS_CHANGED:
            self.catalogue.doubt()
        elif notification["method"] in tasks.NOTIFICATIONS:
            self.background.spawn(logged(self.tasks.saw(member(notification, "params"))))

    def server_ended(self, *, list_now: bool) -> None:
        self.catalogue.doubt()
        self.notes.restarted()
        self.background.spawn(logged(self.write_idle(counts.restarted)))
        self.background.spawn(self.tasks.lose())
        if list_now:
            self._wake()

    def cancelled_late(self, request_id: object) -> None:
        """A cancellation may have crossed the answer, which the client has then dropped."""
        for step in self.results.just_answered(request_id):
            self.background.start(logged(self.write(holds.unseen, step)))

    def add_note(self, tool: str, result: Json, note: str) -> None:
        if not self.notes.add(tool, self.catalogue.tools.get(tool), result, note):
            self._changed()

    async def close(self) -> None:
        self.tasks.close()
        await self.reads.record()
        await self.background.finish()
        await logged(self._drive(lifetime.leave(self.run, for_good=True)))

    async def drive(self, flow: Callable[[], Flow[T]]) -> T:
        """Run a flow in the run, which is entered when first needed, and anew if it was taken."""
        for last in (False, True):
            if not self.run.entered:
                async with self._entering:
                    if not self.run.entered:
                        await logged(self._drive(self.run.write(lifetime.prune)))
                        await self._drive(lifetime.enter(self.run))
            session = self.run.session
            try:
                return await self._drive(flow())
            except Refused as refused:
                if last or refused.code not in (Code.RUN_CLOSED, Code.RUN_BUSY):
                    raise
                if self.run.session is session:
                    await self._drive(lifetime.leave(self.run, for_good=False))
        raise AssertionError

    async def write(self, body: Callable[..., T], *args: object) -> T:
        return await self.drive(lambda: self.run.write(body, *args))

    async def read(self, body: Callable[..., T], *args: object) -> T:
        return await self.drive(lambda: self.run.read(body, *args))

    async def write_idle(self, body: Callable[..., T], *args: object) -> T:
        """For what is no call, so that a window which makes none leaves no run."""
        if self.run.shared:
            return await self.write(body, *args)
        return await self._drive(self.run.write(body, *args))

    async def read_idle(self, body: Callable[..., T], *args: object) -> T:
        if self.run.shared:
            return await self.read(body, *args)
        return await self._drive(self.run.read(body, *args))

    async def record_refusal(self, tool: str, code: str, *, counted: bool = False) -> None:
        await logged(self.write(counts.refused, self.capability(tool), code, counted))

    async def _finish_reads(self, reads: list[proxied_calls.ProxiedCall]) -> None:
        await self.drive(lambda: proxied_calls.finish_reads(self.run, reads))

    def _drive(self, flow: Flow[T]) -> Coroutine[Any, Any, T]:
        # With one client there is nobody to share a commit with, or to hold up.
        return drive(flow, inline=not self.run.shared)

    async def refresh(self, link: Link, max_age: float) -> None:
        """List the tools unless that was done within `max_age`, and record what has changed."""
        catalogue = self.catalogue
        if not catalogue.is_due(max_age) and not self._unrecorded:
            if not catalogue.polling.affordable:  # The last listing has to do.
                self.run.access.listed_at = self.run.access.clock.now()
            return
        async with catalogue.turn:
            if not catalogue.is_due(max_age):
                return
            try:
                listing = await catalogue.fetch(link)
            except Rebuffed as rebuffed:
                catalogue.doubt()
                if self.run.entered:  # A credential that never worked leaves nothing in the store.
                    await logged(self._heard(rebuffed.reading))
                raise
            if listing:
                await self.take(listing, tell=True)
            elif failure := catalogue.failure:
                if catalogue.polling.heard(failure.reading) and catalogue.known:
                    catalogue.failure = None  # A limit shows nothing wrong with the last listing.
                await logged(self._heard(failure.reading))

    async def take(self, listing: Listing, *, tell: bool) -> None:
        catalogue, before = self.catalogue, self.contracts
        known = catalogue.known
        catalogue.polling.heard(listing.reading)
        if catalogue.take(listing):
            self._unrecorded = True
            self.contracts = {self.capability(name): it for name, it in catalogue.contracts.items()}
            self.lessors = [
                name
                for name, tool in listing.tools.items()
                if member(tool, "_meta").get(extension.OFFERS_LEASES) is True
            ]
            if known and tell and self.contracts != before:
                self._changed()
        if not (known or self.run.entered or self.run.shared):
            await logged(self.write_idle(lifetime.tidy_earlier))
        if self.run.entered or self._unrecorded or not self.run.shared:
            await logged(self._record(listing))

    async def _record(self, listing: Listing) -> None:
        if self._unrecorded:
            stated = extension.stated_in(listing.tools)
            provided = {self.capability(name): standing for name, standing in stated.items()}
            listed = (self.run.access, self.run.server, self.contracts, provided, listing.tools)
            await self.write_idle(
                lambda tx, run: listings.learn(tx, *listed, one_user=not run.shared)
            )
            self._unrecorded = False
        self.run.access.listed_at = self.run.access.clock.now()
        await self._heard(listing.reading)

    async def _heard(self, reading: Reading | None) -> None:
        """What the HTTP response to a listing says concerns all of the server's tools."""
        if reading:
            seen = standing_of(reading, moment(self.run.access.clock.now()))
            seen = replace(seen, source=LISTING)
            if seen.rationed or seen.lost or repr(seen) != self._server_said:
                await self.write_idle(listings.report, [(f"{self.run.server}/*", seen)])
                self._server_said = repr(seen)

    def reports(
        self, capability: str, reading: Reading | None, answer: Json
    ) -> list[tuple[str, Standing]]:
        """What a provider and the HTTP response state, each with the capability concerned."""
        if not reading and "_meta" not in member(answer, "result"):
            return []
        now, found = self.run.access.clock.now(), []
        if stated := extension.stated(member(answer, "result")):
            found.append((capability, stated))
        if reading:
            seen = standing_of(reading, moment(now))
            if seen.lost and not self.catalogue.polling.rationed:
                self.catalogue.doubt()  # The next listing shows if it is more than this tool's.
            if seen.lost or seen.rationed or seen.ending:
                # Some servers ask for a credential on one tool only.
                wide = reading.scope == "service" and seen.lost not in (
                    None,
                    Code.CREDENTIAL_EXPIRED,
                )
                found.append((f"{self.run.server}/*" if wide else capability, seen))
        return found

    async def closed_tools(self) -> dict[str, str]:
        """The listed tools that the run may not use, each with why."""
        if not self.run.observe:
            tools = {self.capability(name): name for name in self.catalogue.tools}
            found = await self.read_idle(listings.unavailable, tools)
            self._closed = {
                tools[name]: why.message + (f" Use {why.successor}." if why.successor else "")
                for name, why in found.items()
            }
        return self._closed

    def recently_gone(self) -> Tools:
        since, histories = self.run.access.clock.now() - _KEPT_LISTED, self.run.access.histories
        return {
            name: tool
            for name, tool in self.catalogue.gone.items()
            if (used := histories.get(self.capability(name))) and (used.answered or 0) > since
        }

    async def changes(self, link: Link) -> AsyncIterator[None]:
        """Keep listing, and yield whenever the client should list again."""
        woken = _Watcher()
        self._watchers.add(woken)
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.catalogue.polling.every):
                        await woken.wait()
                woken.clear()
                if self.catalogue.known:
                    await self.background.surely(logged(self._look(link)))
                if woken.changed:
                    woken.changed = False
                    yield
        finally:
            self._watchers.discard(woken)

    async def _look(self, link: Link) -> None:
        closed = self._closed
        with suppress(Rebuffed):
            await self.refresh(link, self.catalogue.polling.while_idle())
            if closed != await self.closed_tools():
                self._changed()

    def _changed(self) -> None:
        for watcher in self._watchers:
            watcher.changed = True
        self._wake()

    def _wake(self) -> None:
        for watcher in self._watchers:
            watcher.set()
