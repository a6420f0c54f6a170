"""The list of tools as the client is shown it."""

import asyncio
from contextlib import suppress

from lameduck.core.contracts import digest
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import Json, member
from lameduck.core.standing import Standing
from lameduck.errors import StoreError
from lameduck.proxy import extra_tool
from lameduck.proxy.client import FRESH
from lameduck.proxy.exchange import Exchange, Turn
from lameduck.runs.proxied import listings, plans
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Listing, Tools, tools_on
from lameduck.wire.upstream import Rebuffed, ServerError, log

_PATIENCE = 3.0
"""Seconds after which the last listing stands in. Some clients drop a server after five."""
_FIRST_PAUSES = (0.1, 0.5, 1.5)
"""Seconds between tries, where there is no earlier listing."""
_CLIENTS_FAULT = (
    frames.INVALID_REQUEST,
    frames.METHOD_NOT_FOUND,
    frames.INVALID_PARAMS,
    *range(-32022, -32019),
)
_MARKED_TTL_MS = 60_000
_MOST_CURSORS = 1000


class ToolList(Exchange):
    """The server's own page, with the extra tool on the first and what has gone on the last.

    A client whose listing fails drops all of the server's tools, so the last good one stands in.
    """

    def patience(self) -> float | None:
        can_stand_in = self.client.catalogue.known and self._tools_before() is not None
        return _PATIENCE if can_stand_in else None

    async def _admit(self, turn: Turn) -> Frame | None:
        self.client.catalogue.polling.requested()
        return None

    def _tools_before(self) -> set[str] | None:
        """Those on the pages before this one, or None if the last listing cannot stand in."""
        cursor = self.params.get("cursor")
        if self.client.run.observe or not isinstance(cursor, str | None):
            return None
        return set() if cursor is None else self.client.catalogue.before_cursor.get(cursor)

    async def _answered(self, answer: Frame) -> Frame:
        client, page = self.client, member(answer.message, "result")
        if not isinstance(page.get("tools"), list):
            code = member(answer.message, "error").get("code")
            return answer if code in _CLIENTS_FAULT else await self._last_good() or answer
        tools, cursor = tools_on(page), page.get("nextCursor")
        if isinstance(cursor, str):
            cursors, before = client.catalogue.before_cursor, self._tools_before() or set()
            if len(cursors) < _MOST_CURSORS:
                cursors[cursor] = before | tools.keys()
        elif self.params.get("cursor") is None:
            await client.take(Listing(tools, 1, answer.reading), tell=self.stood_in)
        else:
            await client.refresh(self.link, FRESH)
        if not self.stood_in:  # Else it comes too late to be shown.
            await self._amend(page, tools)
        return Frame.of(answer.message)

    async def _failed(self, failure: ServerError) -> Frame:
        return await self._last_good() or await super()._failed(failure)

    async def _last_good(self) -> Frame | None:
        catalogue, before = self.client.catalogue, self._tools_before()
        if before is None:
            return None
        for pause in () if catalogue.known else _FIRST_PAUSES:
            await asyncio.sleep(pause)
            with suppress(Rebuffed):
                await self.client.refresh(self.link, 0)
            if catalogue.known or not catalogue.may_recover:
                break
        if not catalogue.known:
            return None
        tools = {name: tool for name, tool in catalogue.tools.items() if name not in before}
        page: Json = {"tools": list(tools.values())}
        if eras.envelope(self.request.message):
            page |= {"ttlMs": 0, "cacheScope": "private"}
        await self._amend(page, tools)
        self.stood_in = True
        return self._own(page)

    async def _amend(self, page: Json, tools: Tools) -> None:
        client = self.client
        first = self.params.get("cursor") is None
        last = not isinstance(page.get("nextCursor"), str)
        closed, waiting = {}, False
        imposed: dict[str, Standing] = {}
        try:
            await client.write_idle(listings.serve, self._served(tools))
            closed = await client.closed_tools()
            if client.offers_standings:
                stated = {
                    client.capability(name): extension.stated(it) for name, it in tools.items()
                }
                imposed = await client.read(listings.imposed, stated, False)
            waiting = first and bool(await client.read_idle(plans.waiting))
        except StoreError as error:
            log.error("%s", error)
        shown, notes = [], client.notes.for_descriptions()
        for tool in page["tools"]:
            name = str(member(tool).get("name"))
            tool = (
                extension.stating(tool, imposed.get(client.capability(name))) if imposed else tool
            )
            tool = _noted(tool, notes[name]) if name in notes else tool
            shown.append(_marked(tool, closed[name]) if name in closed else tool)
        if last and not client.run.observe:
            # Some frameworks end the run when the model calls a tool that is no longer listed.
            gone = (tool for name, tool in client.recently_gone().items() if name not in tools)
            shown += map(_withdrawn, gone)
        marked = waiting or shown != page["tools"]
        # All pages of a list have one scope, and any of them may be marked.
        if "cacheScope" in page and (marked or not (first and last)):
            page["cacheScope"] = "private"
        if marked and isinstance(page.get("ttlMs"), int | float):
            page["ttlMs"] = min(page["ttlMs"], _MARKED_TTL_MS)
        if first:
            shown.append(extra_tool.definition(client, waiting=waiting))
        page["tools"] = shown

    def _served(self, tools: dict[str, Json]) -> dict[str, tuple[str, Json]]:
        catalogue = self.client.catalogue
        known = catalogue.contracts if catalogue.tools is tools else {}
        return {
            self.client.capability(name): (known.get(name) or digest(tool), tool)
            for name, tool in tools.items()
        }


def _withdrawn(tool: Json) -> Json:
    """What the server last said of it, such as its deadline, says more than its absence."""
    tool = tool if extension.stated(tool) else extension.stating(tool, listings.WITHDRAWN)
    return _marked(tool, "The server has withdrawn it.")


def _marked(tool: Json, why: str) -> Json:
    return _noted(tool, f"Unavailable. {why}")


def _noted(tool: Json, note: str) -> Json:
    return {**tool, "description": f"{note}\n\n{tool.get('description') or ''}".strip()}
