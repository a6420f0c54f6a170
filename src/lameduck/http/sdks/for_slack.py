"""slack_sdk, beneath its retry handlers: around urllib, or as a middleware of aiohttp's."""

import json
import re
from contextlib import suppress
from functools import partial
from http.client import RemoteDisconnected
from io import BytesIO
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from slack_sdk.errors import SlackApiError
from slack_sdk.web import SlackResponse

from lameduck.core.codes import Code
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.http.attachment import READ, Attachment, conclude, sending
from lameduck.http.refusals import also, body_of
from lameduck.runs.http.replies import Reply

_READS = re.compile(r"\.(?:list|info|history|replies|members|get\w*|lookup\w*|test)$|/search\.\w+$")
"""The SDK sends most of these as a POST."""
_ERRORS: dict[str, str] = {
    Code.RATE_LIMITED: "ratelimited",
    Code.QUOTA_EXHAUSTED: "message_limit_exceeded",
    Code.CREDENTIAL_EXPIRED: "invalid_auth",
    Code.TOOL_RETIRED: "method_deprecated",
}


def attach(client: Any, link: Attachment) -> None:
    if not link.claim(client):
        return
    if hasattr(client, "_perform_urllib_http_request_internal"):
        send = client._perform_urllib_http_request_internal
        client._perform_urllib_http_request_internal = partial(_send, send, client, link)
    else:
        client._request = partial(_send_async, client._request, client, link)


def _send(send: Any, client: Any, link: Attachment, url: str, request: Any) -> Any:
    def describe() -> HttpRequest:
        headers = [(name, str(value)) for name, value in request.header_items()]
        return HttpRequest("POST", url, headers, request.data)

    exchange = link.begin(_method(url), urlsplit(url).netloc, describe)
    disguise = partial(_disguise, SlackResponse, RemoteDisconnected, client, url)
    drive(exchange.admit(disguise))
    failure = None
    with sending(exchange, disguise):
        try:
            response = send(url, request)
        except HTTPError as error:
            with error:
                response = {"status": error.code, "headers": error.headers, "body": error.read()}
            unread = BytesIO(response["body"])
            failure = HTTPError(url, error.code, error.reason, error.headers, unread)
    headers = response["headers"]
    drive(conclude(exchange, response["status"], headers, headers, body_of(response["body"])))
    if failure:
        raise failure
    return response


async def _send_async(
    send: Any, client: Any, link: Attachment, *, http_verb: str, api_url: str, req_args: Any
) -> Any:
    from aiohttp import ServerDisconnectedError
    from slack_sdk.web.async_slack_response import AsyncSlackResponse

    from lameduck.http.for_aiohttp import Middleware

    disguise = partial(_disguise, AsyncSlackResponse, ServerDisconnectedError, client, api_url)
    ours = Middleware(link, disguise, method=_method(api_url))
    others = getattr(client.session, "_middlewares", None) or ()
    arguments = {**req_args, "middlewares": (*others, ours)}
    return await send(http_verb=http_verb, api_url=api_url, req_args=arguments)


def _method(url: str) -> str:
    return READ if _READS.search(urlsplit(url).path) else "POST"


def _disguise(
    kind: Any, lost: type[Exception], client: Any, url: str, refused: Refused, reply: Reply
) -> Refused:
    if reply.status is None:
        return also(refused, lost(refused.message))
    data = {"ok": False, "error": _ERRORS.get(refused.code, "access_denied")}
    if not reply.made_up:
        with suppress(ValueError):
            data = json.loads(reply.body)
    limited = refused.code == Code.RATE_LIMITED
    headers = {**reply.headers, **{name.title(): value for name, value in reply.headers.items()}}
    response = kind(
        client=client,
        http_verb="POST",
        api_url=url,
        req_args={},
        data=data,
        headers=headers,
        status_code=reply.status if limited or reply.status >= 500 else 200,
    )
    native: Any = SlackApiError
    return also(refused, native(refused.message, response))
