"""Google's GenAI client, through its httpx clients and the aiohttp session of each event loop.

With a client certificate it sends through google-auth's sessions instead, which it makes late.
"""

import json
from functools import partial
from typing import Any

import aiohttp
import httpx
from google.genai import errors

from lameduck.errors import Refused
from lameduck.http import for_aiohttp, for_httpx, for_requests
from lameduck.http.attachment import Attachment
from lameduck.http.refusals import also
from lameduck.runs.http.replies import Reply

_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED"}


def attach(client: Any, link: Attachment) -> None:
    api, link.disguise = client._api_client, _disguise
    for inner in (api._httpx_client, api._async_httpx_client):
        if (library := for_httpx.library_of(inner)) and link.claim(inner):
            for_httpx.attach(inner, library, link)
    if not link.claim(api):
        return
    get_session = api._get_aiohttp_session

    async def get_guarded_session() -> Any:
        session = await get_session()
        if isinstance(session, aiohttp.ClientSession):
            for_aiohttp.attach(session, link)
        elif link.claim(session):
            middleware = for_aiohttp.Middleware(link, link.disguise)
            session.request = partial(session.request, middlewares=(middleware,))
        return session

    def set_guarded(self: object, name: str, value: Any) -> None:
        if name == "_authorized_session" and value is not None and link.claim(value):
            for_requests.attach(value, link)
        object.__setattr__(self, name, value)

    api._get_aiohttp_session = get_guarded_session
    api.__class__ = type(type(api).__name__, (type(api),), {"__setattr__": set_guarded})
    api._authorized_session = getattr(api, "_authorized_session", None)


def _disguise(refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        return also(refused, httpx.TransportError(refused.message))
    status = _STATUSES.get(reply.status, "NOT_FOUND")
    details = {"error": {"code": reply.status, "message": refused.message, "status": status}}
    if not reply.made_up:
        try:
            details = json.loads(reply.body)
        except ValueError:
            details["error"]["message"] = reply.body.decode(errors="replace")
    response = httpx.Response(reply.status, headers=reply.headers, json=details)
    kind = errors.ServerError if reply.status >= 500 else errors.ClientError
    return also(refused, kind(reply.status, details, response))
