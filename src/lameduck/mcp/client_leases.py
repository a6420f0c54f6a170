"""Asking an MCP server, or a shared proxy before it, for a group's lease."""

import msgspec

from lameduck.core.leases import Lease
from lameduck.core.mcp.answers import Json, member
from lameduck.core.mcp.extension import LEASE, OFFERS_LEASES
from lameduck.mcp import client_answers as answers
from lameduck.mcp.client_sdk import Sdk
from lameduck.wire.catalogue import Catalogue


class Leases:
    def __init__(self, sdk: Sdk, catalogue: Catalogue, server: str) -> None:
        self._sdk, self._catalogue, self._prefix = sdk, catalogue, f"{server}/"

    async def lease(
        self, calls: dict[str, int], seconds: float, renews: str | None
    ) -> Lease | None:
        needs = {name.removeprefix(self._prefix): number for name, number in calls.items()}
        asked = {"action": "lease", "needs": needs, "seconds": seconds}
        given = member(await self._ask(asked | ({"lease": renews} if renews else {})), LEASE)
        if not given:
            return None
        lease = msgspec.convert(given, Lease)
        promised = {self._prefix + name: number for name, number in lease.calls.items()}
        return Lease(lease.id, promised, lease.seconds)

    async def release(self, lease: str) -> None:
        await self._ask({"action": "release", "lease": lease})

    async def _ask(self, arguments: Json) -> Json:
        for name, tool in self._catalogue.tools.items():
            if member(tool, "_meta").get(OFFERS_LEASES) is True:
                result = await self._sdk.call(name, arguments, {})
                answer = answers.answer_of(result, None)
                if refusal := answers.refusal_in(answer, result):
                    raise refusal
                return member(answer, "result", "_meta")
        return {}
