"""A lifecycle's tools on a Starlette or FastAPI application."""

import json
from collections.abc import Collection
from email.utils import format_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import to_builtins
from starlette.requests import Request
from starlette.responses import Response

from lameduck.core.codes import Code
from lameduck.core.drafts import payload, states, tools
from lameduck.core.drafts.states import INVALID_REQUEST, NOTHING_HAPPENED
from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import Owner, Reply, ToolRequest, Toolset, owner_of

LARGEST_BODY = 2 * payload.MAX_BYTES

_STATUS = {
    Code.DENIED: 403,
    Code.QUOTA_EXHAUSTED: 429,
    Code.RATE_LIMITED: 429,
    Code.NOT_FOUND: 404,
    Code.DEPRECATED: 410,
    states.EXPIRED: 410,
    states.CLOSED: 410,
    INVALID_REQUEST: 400,
    "INVALID_V": 422,
    states.KEY_REUSED: 422,
    # A client takes a 4xx to mean that nothing happened.
    Code.OUTCOME_UNKNOWN: 500,
    NOTHING_HAPPENED: 503,
    states.NOT_SERVED: 503,
}
_JSON = "application/json"
_CARRIED = ("lameduck-contract", "idempotency-key", "lameduck-lease")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def mount(
    app: Any,
    life: Provider,
    *,
    owner: Owner,
    prefix: str = "/lameduck",
    origins: Collection[str] = (),
) -> None:
    """Serve a lifecycle's contracts at ``POST {prefix}/tools/NAME``, and ``{prefix}/webmcp.js``.

    ``owner`` gets the request, and returns the id of the signed-in user, or None. A browser's
    request from another origin is refused, unless it is one of ``origins``.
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


class _Routes:
    def __init__(self, toolset: Toolset, owner: Owner, origins: set[str]) -> None:
        self._toolset, self._owner, self._origins = toolset, owner, origins
        self._script = Path(__file__).with_name("webmcp.js").read_bytes()

    async def script(self, request: Request) -> Response:
        headers = _HEADERS | {"Cache-Control": "no-cache"}
        return Response(self._script, headers=headers, media_type="text/javascript")

    async def listing(self, request: Request) -> Response:
        owner = await self._caller(request)
        if isinstance(owner, Response):
            return owner
        listed = [
            tool.definition | {"contract": tool.contract, "standing": to_builtins(tool.standing)}
            for tool in await self._toolset.listing(owner)
        ]
        return _json(200, {"tools": listed})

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
            return _problem(404, Code.NOT_FOUND, f"There is no tool {name!r:.80}.")
        if not reply.refused:
            return _json(200, reply.body, _announcing(reply))
        code = reply.body["code"]
        status = next((number for start, number in _STATUS.items() if code.startswith(start)), 409)
        return _problem(status, **reply.body, headers=_announcing(reply))

    async def _caller(self, request: Request) -> str | Response:
        if self._foreign(request):
            return _problem(403, Code.DENIED, "A request from another origin is refused.")
        owner = await owner_of(self._owner, request)
        return owner or _problem(401, Code.DENIED, "Drafts belong to their owners. Sign in first.")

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
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        return _problem(415, INVALID_REQUEST, f"Send the arguments as {_JSON}.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            return _problem(413, INVALID_REQUEST, f"The body is over {LARGEST_BODY // 2**20} MiB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        return _problem(400, INVALID_REQUEST, f"The body is not JSON ({error}).")


def _announcing(reply: Reply) -> dict[str, str]:
    """RFC 9745, RFC 8594 and RFC 5829."""
    standing = reply.standing
    headers = {} if reply.wait is None else {"Retry-After": str(reply.wait)}
    if standing and standing.deadline and reply.cutoff:
        headers["Deprecation"] = f"@{int(min(reply.cutoff, standing.deadline).timestamp())}"
        headers["Sunset"] = format_datetime(standing.deadline, usegmt=True)
    successor = standing.successor if standing else None
    if successor and (tools.parse(successor) or successor.startswith(("https://", "http://"))):
        headers["Link"] = f'<{quote(successor, safe="/:?#@&=%")}>; rel="successor-version"'
    return headers


def _problem(
    status: int, code: str, message: str, headers: dict[str, str] | None = None, **more: Any
) -> Response:
    """RFC 9457."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": message, "code": code}
    return _json(status, body | more, headers, "application/problem+json")


def _json(
    status: int, body: object, headers: dict[str, str] | None = None, kind: str = _JSON
) -> Response:
    return Response(json.dumps(body), status, _HEADERS | (headers or {}), kind)
