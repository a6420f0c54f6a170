"""Reading a server's whole list of tools."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lameduck.core.mcp.answers import Json, member
from lameduck.core.mcp.reader import RATE_LIMITED, read_call
from lameduck.wire.frames import Frame
from lameduck.wire.upstream import ServerError

if TYPE_CHECKING:
    from lameduck.core.responses import Reading

Ask = Callable[[str, Json], Awaitable[Frame]]
Tools = dict[str, Json]

MAX_PAGES = 10_000


class Listing(NamedTuple):
    tools: Tools
    pages: int
    reading: "Reading | None"

    def confirmed_by(self, again: "Listing") -> "Listing":
        """Pages need not be consistent, so a tool is absent only if it is missing twice."""
        return again._replace(tools=self.tools | again.tools)


class Link(Protocol):
    """A way to list the server's tools as one client would."""

    @property
    def busy(self) -> bool: ...

    async def list_tools(self) -> Listing: ...


async def list_tools(ask: Ask, envelope: Json) -> Listing:
    tools: Tools = {}
    cursors: set[str] = set()
    params = envelope
    while len(cursors) < MAX_PAGES:
        answer = await ask("tools/list", params)
        page = member(answer.message, "result")
        if not isinstance(page.get("tools"), list):
            raise _failure(answer)
        tools.update(tools_on(page))
        cursor = page.get("nextCursor")
        # An empty cursor is a cursor, but some servers end every page with one.
        if not isinstance(cursor, str) or (cursor == "" and cursor in cursors):
            return Listing(tools, len(cursors) + 1, answer.reading)
        if cursor in cursors:
            break
        cursors.add(cursor)
        params = {**envelope, "cursor": cursor}
    raise ServerError("the server's list of tools never ends")


def _failure(answer: Frame) -> ServerError:
    error = member(answer.message, "error")
    why = f"the server did not list its tools: {error.get('message', 'the answer holds no list')}"
    if error.get("code") != RATE_LIMITED:
        return ServerError(why, reading=answer.reading)
    reading = read_call(answer.message, now=datetime.now(UTC)).reading
    return ServerError(why, sent=False, reading=reading)


def tools_on(page: Json) -> Tools:
    return {
        tool["name"]: tool
        for tool in page["tools"]
        if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    }
