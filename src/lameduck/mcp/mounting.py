"""A lifecycle's tools on an MCP server."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from lameduck.api.toolset import Call, Owner, Reply, Tool, Toolset, owner_of
from lameduck.flows.drafts.provider import Provider
from lameduck.mcp.signals import CONTRACT, IDEMPOTENCY_KEY, REFUSAL, STANDING

LOCAL = "local"
"""The owner where there is no request to authenticate: the user who started a stdio server."""


def mount(server: Any, life: Provider, *, owner: Owner | None = None) -> None:
    """Serve a lifecycle's contracts as tools of the official SDK's ``MCPServer``, or of FastMCP.

    A draft belongs to the subject of the request's access token, or else to its client. Over HTTP a
    call with no token is refused. ``owner`` replaces that rule: it gets the HTTP request, or None.
    """
    mounted = Mounted(Toolset(life), owner)
    if _is(server, "fastmcp", "FastMCP"):
        from lameduck.mcp.mounting_fastmcp import LifecycleProvider

        server.add_provider(LifecycleProvider(mounted))
    elif _is(server, "mcp.server.mcpserver", "MCPServer"):
        from lameduck.mcp.mounting_sdk import extend

        extend(server, mounted)
    else:
        raise TypeError(
            f"mount takes the MCPServer of mcp 2.4 or newer, or a FastMCP, not {server!r:.80}"
        )


def _is(server: object, module: str, kind: str) -> bool:
    return isinstance(server, getattr(sys.modules.get(module), kind, ()))


class Mounted:
    """The tools and their answers as they go over the wire."""

    def __init__(self, toolset: Toolset, owner: Owner | None) -> None:
        self._toolset, self._owner = toolset, owner

    async def listing(self) -> list[dict[str, Any]]:
        return [_listed(tool) for tool in await self._toolset.listing()]

    async def find(self, name: str) -> dict[str, Any] | None:
        tool = await self._toolset.find(name)
        return _listed(tool) if tool else None

    async def call(
        self, name: str, arguments: Any, meta: Mapping[str, Any] | None, request: Any, token: Any
    ) -> dict[str, Any] | None:
        if not self._toolset.may_have(name):
            return None
        owner = await owner_of(self._owner, request) if self._owner else _bearer(request, token)
        meta = meta or {}
        call = Call(name, owner, arguments, meta.get(CONTRACT), meta.get(IDEMPOTENCY_KEY))
        reply = await self._toolset.call(call)
        return _result(reply) if reply else None


def _bearer(request: Any, token: Any) -> str | None:
    if token is None:
        return LOCAL if request is None else None
    claims = token.claims or {}
    # Not the client too: a user who installs a client again gets a new client id.
    subject = token.subject or claims.get("sub")
    who = f"user:{subject}" if subject else f"client:{token.client_id}"
    return f"{claims['iss']} {who}" if claims.get("iss") else who


def _listed(tool: Tool) -> dict[str, Any]:
    meta = {CONTRACT: tool.contract, STANDING: to_builtins(tool.standing)}
    return tool.definition | {"_meta": meta}


def _result(reply: Reply) -> dict[str, Any]:
    meta = {STANDING: to_builtins(reply.standing)} if reply.standing else {}
    body = dict(reply.body)
    if not reply.refused:
        return {"content": _text(_json(body)), "structuredContent": body, "_meta": meta}
    text = f"{body['code']}: {body.pop('message')}"
    if body.get("result") is not None:
        text += f" Its result was: {_json(body['result'])}"
    return {"content": _text(text), "isError": True, "_meta": meta | {REFUSAL: body}}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]
