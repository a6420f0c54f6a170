"""A lifecycle's tools on a Starlette or FastAPI application."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from lameduck.core.codes import Code
from lameduck.core.drafts import payload, tools
from lameduck.core.drafts.states import INVALID_REQUEST, NOT_SERVED
from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import NoUsableOwner, Owner, Reply, ToolRequest, Toolset, owner_of
from lameduck.web.answers import (
    HEADERS,
    JSON,
    address_of,
    announcing,
    json_response,
    problem,
    status_of,
)
from lameduck.web.covering import CoveredApplication

LARGEST_BODY = 2 * payload.MAX_BYTES

_CARRIED = ("lameduck-contract", "idempotency-key", "lameduck-lease")


def mount(
    app: Any,
    life: Provider,
    *,
    owner: Owner,
    prefix: str = "/lameduck",
    origins: Collection[str] = (),
) -> None:
    """Make each of the application's routes a capability, such as ``GET /v1/items/{id}``.

    The lifecycle's contracts are served at ``POST {prefix}/tools/NAME`` and ``{prefix}/webmcp.js``.
    ``owner`` gets the request, and returns the id of the signed-in user, or None. A browser's
    request for a draft from another origin is refused, unless that is in ``origins``.
    """
    if not callable(owner):
        raise TypeError(f"owner must be a function of the request, not {owner!r:.80}")
    if isinstance(origins, str):
        raise TypeError(f"origins must be a list, such as [{origins!r}]")
    routes = _Routes(Toolset(life), owner, {origin.rstrip("/").lower() for origin in origins})
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    app.add_route(f"{prefix}/webmcp.js", routes.script, ["GET"], include_in_schema=False)
    app.add_route(f"{prefix}/tools", routes.listing, ["GET"], include_in_schema=False)
    app.add_route(f"{prefix}/tools/{{name}}", routes.call, ["POST"], include_in_schema=False)
    if isinstance(app, Starlette):  # A router takes no middleware.
        CoveredApplication(app, life, owner, own=routes)


class _Routes:
    def __init__(self, toolset: Toolset, owner: Owner, origins: set[str]) -> None:
        self._toolset, self._owner, self._origins = toolset, owner, origins
        self._script = Path(__file__).with_name("webmcp.js").read_bytes()

    async def script(self, request: Request) -> Response:
        headers = HEADERS | {"Cache-Control": "no-cache"}
        return Response(self._script, headers=headers, media_type="text/javascript")

    async def listing(self, request: Request) -> Response:
        owner = await self._caller(request)
        if isinstance(owner, Response):
            return owner
        listed = [
            tool.definition | {"contract": tool.contract, "standing": to_builtins(tool.standing)}
            for tool in await self._toolset.listing(owner)
        ]
        return json_response(200, {"tools": listed})

    async def call(self, request: Request) -> Response:
        name, headers = request.path_params["name"], request.headers
        owner = await self._caller(request)
        if isinstance(owner, Response):
            return owner
        arguments = await _arguments(request)
        if isinstance(arguments, Response):
            return arguments
        contract, key, lease = map(headers.get, _CARRIED)
        call = ToolRequest(name, owner, arguments, contract, key and key.strip('"'), lease)
        reply = await self._toolset.call(call)
        if reply is None:
            return problem(404, Code.NOT_FOUND, f"There is no tool {name!r:.80}.")
        if not reply.refused:
            return json_response(200, reply.body, _announcing(reply))
        status = status_of(reply.body["code"])
        return problem(status, **reply.body, headers=_announcing(reply))

    async def _caller(self, request: Request) -> str | Response:
        if self._foreign(request):
            return problem(403, Code.DENIED, "A request from another origin is refused.")
        try:
            owner = await owner_of(self._owner, request)
        except NoUsableOwner as fault:
            return problem(status_of(NOT_SERVED), NOT_SERVED, str(fault))
        return owner or problem(401, Code.DENIED, "Drafts belong to their owners. Sign in first.")

    def _foreign(self, request: Request) -> bool:
        """Only a browser sends these headers, and only a browser sends credentials unasked."""
        origin = request.headers.get("origin", "").lower()
        if origin in self._origins:
            return False
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        return (
            bool(origin) and origin.partition("://")[2] != request.headers.get("host", "").lower()
        )


async def _arguments(request: Request) -> Any:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        return problem(415, INVALID_REQUEST, f"Send the arguments as {JSON}.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            return problem(413, INVALID_REQUEST, f"The body is over {LARGEST_BODY // 2**20} MiB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        return problem(400, INVALID_REQUEST, f"The body is not JSON ({error}).")


def _announcing(reply: Reply) -> dict[str, str]:
    successor = reply.standing.successor if reply.standing else None
    link = successor if successor and tools.parse(successor) else address_of(successor, {}, "")
    return announcing(reply.standing, reply.cutoff, reply.wait, link)
