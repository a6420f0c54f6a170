"""A lifecycle's tools and their answers, as they go over the wire."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from lameduck.core.drafts.states import NOT_SERVED
from lameduck.core.mcp.answers import REFUSAL
from lameduck.core.mcp.extension import (
    CONTRACT,
    IDEMPOTENCY_KEY,
    LEASE,
    OFFERS_LEASES,
    STANDING,
    UNLISTED,
)
from lameduck.core.standing import Standing
from lameduck.drafts import lease_tool
from lameduck.drafts.plain.covering import if_answered
from lameduck.drafts.provider import Provider
from lameduck.drafts.toolset import (
    NoUsableOwner,
    OfferedTool,
    Owner,
    Reply,
    ToolRequest,
    Toolset,
    owner_of,
)

Overview = tuple[list[OfferedTool], dict[str, Standing]]

LOCAL = "local"
"""The owner where there is no request to authenticate: the user who started a stdio server."""
_LEASE_TOOL = lease_tool.DEFINITION | {"_meta": {OFFERS_LEASES: True}}


class Mounted:
    """The tools and their answers as they go over the wire."""

    def __init__(self, life: Provider, owner: Owner | None) -> None:
        self._toolset, self._owner, self._watch = Toolset(life), owner, life._watch
        self._last: tuple[str | None, Overview] = None, ([], {})

    async def caller(self, request: Any, token: Any) -> str | None:
        return await owner_of(self._owner, request) if self._owner else _bearer(request, token)

    def lister(self, token: Any) -> str | None:
        """A listing has no request for ``owner`` to look at, so then only results show a quota."""
        return None if self._owner else _bearer(None, token)

    async def overview(self, owner: str | None) -> Overview:
        """While the store is down it is the last one, so that the server's own tools are listed."""
        if not self._toolset.has_contracts:
            return [], {}
        if not self._watch.down and (found := await if_answered(self._toolset.overview(owner))):
            self._last = owner, found
            return found
        last_owner, (tools, closed) = self._last
        if last_owner not in (None, owner):  # What one caller is under is not for others to see.
            return [replace(tool, standing=Standing()) for tool in tools], {}
        return tools, closed

    async def listing(self, token: Any) -> list[dict[str, Any]]:
        tools, closed = await self.overview(self.lister(token))
        meta = {OFFERS_LEASES: True, **({UNLISTED: to_builtins(closed)} if closed else {})}
        return [*map(_listed, tools), _LEASE_TOOL | {"_meta": meta}]

    def may_have(self, name: str) -> bool:
        return name == lease_tool.NAME or self._toolset.may_have(name) is not None

    async def find(self, name: str) -> dict[str, Any] | None:
        if name == lease_tool.NAME:
            return _LEASE_TOOL
        tool = await self._toolset.find(name)
        return _listed(tool) if tool else None

    async def call(
        self, name: str, arguments: Any, meta: Mapping[str, Any] | None, request: Any, token: Any
    ) -> dict[str, Any] | None:
        if not self.may_have(name):
            return None
        leasing = name == lease_tool.NAME
        try:
            owner = await self.caller(request, token)
        except NoUsableOwner as fault:
            return tool_result(Reply({"code": NOT_SERVED, "message": str(fault)}, refused=True))
        meta = meta or {}
        carried = (meta.get(key) for key in (CONTRACT, IDEMPOTENCY_KEY, LEASE))
        reply = await self._toolset.call(ToolRequest(name, owner, arguments, *carried))
        if reply and leasing and reply.body and not reply.refused:
            return tool_result(reply) | {"_meta": {LEASE: reply.body}}
        return tool_result(reply) if reply else None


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


def tool_result(reply: Reply) -> dict[str, Any]:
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
