"""The list of tools as the client is shown it."""

from lameduck.core.contracts import digest
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import Json, member
from lameduck.core.standing import Standing
from lameduck.errors import StoreError
from lameduck.proxy import extra_tool
from lameduck.proxy.client import FRESH
from lameduck.proxy.exchange import Exchange
from lameduck.runs.proxied import listings, plans
from lameduck.wire.frames import Frame
from lameduck.wire.listing import Listing, tools_on
from lameduck.wire.upstream import log


class ToolList(Exchange):
    """The server's own page, with the extra tool on the first and what has gone on the last."""

    async def _answered(self, answer: Frame) -> Frame:
        client, page = self.client, member(answer.message, "result")
        if not isinstance(page.get("tools"), list):
            return answer
        first = self.params.get("cursor") is None
        last = not isinstance(page.get("nextCursor"), str)
        tools, closed, waiting = tools_on(page), {}, False
        imposed: dict[str, Standing] = {}
        if first and last:
            await client.take(Listing(tools, 1, answer.reading), tell=False)
        elif last:
            await client.refresh(self.link, FRESH)
        try:
            await client.write(listings.serve, self._served(tools))
            closed = await client.closed_tools()
            if client.offers_standings:
                stated = {
                    client.capability(name): extension.stated(it) for name, it in tools.items()
                }
                imposed = await client.read(listings.imposed, stated, False)
            waiting = first and bool(await client.read(plans.waiting))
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
        if "cacheScope" in page and (waiting or shown != page["tools"]):
            page["cacheScope"] = "private"
        if first:
            shown.append(extra_tool.definition(client, waiting=waiting))
        page["tools"] = shown
        return Frame.of(answer.message)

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
