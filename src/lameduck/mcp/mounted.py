"""A lifecycle's tools and their answers, as they go over the wire."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from lameduck.core.mcp.answers import REFUSAL
from lameduck.core.mcp.extension import (
    CONTRACT,
    IDEMPOTENCY_KEY,
    LEASE,
    OFFERS_LEASES,
    STANDING,
    UNLISTED,
)
from lameduck.drafts import lease_tool
from lameduck.drafts.toolset import OfferedTool, Owner, Reply, ToolRequest, Toolset, owner_of

LOCAL = "local"
"""The owner where there is no request to authenticate: the user who started a stdio server."""
_LEASE_TOOL = lease_tool.DEFINITION | {"_meta": {OFFERS_LEASES: True}}


class Mounted:
    """The tools and their answers as they go over the wire."""

    def __init__(self, toolset: Toolset, owner: Owner | None) -> None:
        self._toolset, self._owner = toolset, owner

    async def listing(self, token: Any) -> list[dict[str, Any]]:
        """A listing has no request for ``owner`` to look at, so then only results show a quota."""
        tools, closed = await self._toolset.overview(None if self._owner else _bearer(None, token))
        meta = {OFFERS_LEASES: True, **({UNLISTED: to_builtins(closed)} if closed else {})}
        return [*map(_listed, tools), _LEASE_TOOL | {"_meta": meta}]

    async def find(self, name: str) -> dict[str, Any] | None:
        if name == lease_tool.NAME:
            return _LEASE_TOOL
        tool = await self._toolset.find(name)
        return _listed(tool) if tool else None

    async def call(
        self, name: str, arguments: Any, meta: Mapping[str, Any] | None, request: Any, token: Any
    ) -> dict[str, Any] | None:
        leasing = name == lease_tool.NAME
        if not leasing and not self._toolset.may_have(name):
            return None
        owner = await owner_of(self._owner, request) if self._owner else _bearer(request, token)
        meta = meta or {}
        carried = (meta.get(key) for key in (CONTRACT, IDEMPOTENCY_KEY, LEASE))
        reply = await self._toolset.call(ToolRequest(name, owner, arguments, *carried))
        if reply and leasing and reply.body and not reply.refused:
            return _result(reply) | {"_meta": {LEASE: reply.body}}
        return _result(reply) if reply else None


def _bearer(request: Any, token: Any) -> str | None:
    if token is None:
        return LOCAL if request is None else None
    claims = token.claims or {}
    # Not the client too: a user who installs a client again gets a new client id.
    subject = token.subject or claims.get("sub")
    who = f"user:{subject}" if subject else f"client:{token.client_id}"
    return f"{claims['iss']} {who}" if claims.get("iss") else who


def _listed(tool: OfferedTool) -> dict[str, Any]:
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
