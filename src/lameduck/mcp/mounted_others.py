"""The gate before a server's own tools."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from msgspec import to_builtins

from lameduck.core.checks import MAX_NAME_BYTES
from lameduck.core.drafts import announcing
from lameduck.core.evidence import gist
from lameduck.core.mcp.extension import LEASE, STANDING
from lameduck.drafts.plain import admitting
from lameduck.drafts.plain.admitting import Ruling
from lameduck.drafts.plain.covering import Coverage
from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import Reply, refusal_body
from lameduck.mcp.mounted import Mounted, tool_result

T = TypeVar("T")
Origin = tuple[Mapping[str, Any] | None, Any, Any]
"""A call's `_meta`, its HTTP request and its access token."""


class OtherTools:
    """Tools and results are the framework's own objects, of which each has a ``meta``."""

    def __init__(
        self, life: Provider, mounted: Mounted, names: Callable[[], Iterable[str]]
    ) -> None:
        self._mounted = mounted
        self.coverage = Coverage(life, names)

    async def listing(self, tools: list[Any], token: Any) -> list[Any]:
        """A retired tool stays listed, and says so: some frameworks fail on one that has gone."""
        names = (tool.name for tool in tools if len(tool.name.encode()) <= MAX_NAME_BYTES)
        self.coverage.watch.serve(names)
        await self.coverage.view()
        caller = self._mounted.lister(token)
        return [self._marked(tool, caller) for tool in tools]

    def _marked(self, tool: Any, caller: str | None) -> Any:
        if not (notice := self.coverage.notice(tool.name, caller)):
            return tool
        standing = announcing.standing_of(self.coverage.known(tool.name, caller))
        meta = {**(tool.meta or {}), STANDING: to_builtins(standing)}
        description = f"{notice}\n\n{tool.description or ''}".rstrip()
        return tool.model_copy(update={"description": description, "meta": meta})

    async def digest(self) -> object:
        """Differs whenever any caller's listing does."""
        names = self.coverage.watch.names()
        view = await self.coverage.view()
        return {
            name: (self.coverage.notice(name), [(one.caller, gist(one.standing)) for one in known])
            for name in names
            if (known := [one for one in view.of(name).evidence if not one.standing.rationed])
        }

    async def call(
        self,
        name: str,
        run: Callable[[], Awaitable[T]],
        *,
        exists: Callable[[], Awaitable[bool]],
        origin: Callable[[], Origin],
        as_result: Callable[[dict[str, Any]], T],
    ) -> T:
        """One whose code has been deleted is still refused by name, with its successor."""
        view, rulings = await self.coverage.view(), []
        if view.of(name).evidence and (name in view.by_name or await exists()):
            meta, request, token = origin()
            owner = self._mounted.caller(request, token)
            rulings.append(await self.coverage.admit(name, owner, (meta or {}).get(LEASE)))
            if rulings[0].refusal:
                return as_result(_refusal(rulings[0]))
        scope = admitting.rulings.set(rulings)
        try:
            result: Any = await run()
        except Exception as error:
            if ruling := admitting.behind(error, rulings):
                return as_result(_refusal(ruling))
            raise
        finally:
            admitting.rulings.reset(scope)
        if rulings and (ruling := admitting.to_tell(rulings)):
            meta = {**(result.meta or {}), STANDING: to_builtins(ruling.standing)}
            result = result.model_copy(update={"meta": meta})
        answer: T = result
        return answer


def _refusal(ruling: Ruling) -> dict[str, Any]:
    assert ruling.refusal is not None
    body = refusal_body(ruling.refusal, ruling.standing.successor)
    return tool_result(Reply(body, True, ruling.standing))
