"""Stripe, around each try that its HTTP client makes."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import stripe
from stripe._api_requestor import _APIRequestor

from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.effects.lazy import async_driver
from lameduck.errors import Refused
from lameduck.http import for_requests
from lameduck.http.attachment import Attachment, conclude, sending
from lameduck.http.httpx_resends import Resends
from lameduck.http.refusals import also, body_of
from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import GuardedRequest

_sending: ContextVar[tuple[GuardedRequest, Disguise]] = ContextVar("lameduck.stripe")


def attach(client: Any, link: Attachment) -> None:
    """``client`` is a `StripeClient`, or the module, which stands for its global client."""
    kind: Any = _APIRequestor
    requestor = kind._global_instance() if client is stripe else client._requestor
    http = requestor._get_http_client()
    # The user's own session may retry beneath Stripe, so that is where its requests are seen.
    session = http._session if isinstance(http, stripe.RequestsClient) else None
    if session is not None and link.claim(session):
        for_requests.attach(session, link)
    if not link.claim(http):
        return
    pooled = getattr(http, "_async_fallback_client", None) or http
    if build := getattr(pooled, "_get_request_args_kwargs", None):
        pooled._get_request_args_kwargs = partial(_confirming, build, pooled)
    nested = isinstance(http, stripe.AIOHTTPClient)  # Its plain request calls its streaming one.
    for name in ["request"] if nested else ["request", "request_stream"]:
        around = _send if session is None else _send_through_session
        setattr(http, name, partial(around, getattr(http, name), link, requestor))
        twin = f"{name}_async"
        setattr(http, twin, partial(_send_async, getattr(http, twin), link, requestor))


def _send(
    send: Callable[..., Any], link: Attachment, requestor: Any, *args: Any, **options: Any
) -> Any:
    request = _describe(*args, **options)
    exchange = _begin(link, request)
    disguise = partial(_disguise, requestor, request.url)
    drive(exchange.admit(disguise))
    with sending(exchange, disguise):
        content, status, headers = response = send(*args, **options)
    drive(conclude(exchange, status, headers, headers, body_of(content)))
    return response


async def _send_async(
    send: Callable[..., Any], link: Attachment, requestor: Any, *args: Any, **options: Any
) -> Any:
    request = _describe(*args, **options)
    exchange = _begin(link, request)
    disguise = partial(_disguise, requestor, request.url)
    await async_driver()(exchange.admit(disguise))
    token = _sending.set((exchange, disguise))
    try:
        with sending(exchange, disguise):
            content, status, headers = response = await send(*args, **options)
    finally:
        _sending.reset(token)
    await async_driver()(conclude(exchange, status, headers, headers, body_of(content)))
    return response


def _confirming(build: Callable[..., Any], http: Any, *given: Any) -> Any:
    """The arguments for httpx or aiohttp, in whose pool an async write may have to wait."""
    args, options = build(*given)
    exchange, disguise = _sending.get((None, None))
    if exchange and disguise and exchange.target.writes:
        if isinstance(http, stripe.AIOHTTPClient):
            from lameduck.http.for_aiohttp import Departure

            options["middlewares"] = (*(http._session._middlewares or ()), Departure(exchange))
        else:
            options["extensions"] = {"trace": Resends(exchange, disguise, None).trace_async}
    return args, options


def _send_through_session(
    send: Callable[..., Any], link: Attachment, requestor: Any, *args: Any, **options: Any
) -> Any:
    """Turn what the guarded session makes of a request that it holds back into Stripe's error."""
    try:
        content, status, headers = response = send(*args, **options)
    except stripe.APIConnectionError as error:
        if isinstance(error.__cause__, Refused):
            raise _disguise(requestor, "", error.__cause__, Reply(None)) from error.__cause__
        raise
    if refused := getattr(headers, "refused", None):
        url = _describe(*args, **options).url
        raise _disguise(requestor, url, refused, Reply(status, body_of(content), headers))
    return response


def _begin(link: Attachment, request: HttpRequest) -> GuardedRequest:
    return link.begin(request.method, urlsplit(request.url).netloc, lambda: request)


def _describe(method: str, url: str, headers: Any, post_data: Any = None, **_: Any) -> HttpRequest:
    return HttpRequest(method.upper(), url, list((headers or {}).items()), body_of(post_data))


def _disguise(requestor: Any, url: str, refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        lost: Any = stripe.APIConnectionError
        return also(refused, lost(refused.message, should_retry=False))
    mode = "V2" if urlsplit(url).path.startswith("/v2/") else "V1"
    try:
        document = json.loads(reply.body)
    except ValueError:
        document = None
    try:
        requestor.handle_error_response(reply.body, reply.status, document, reply.headers, mode)
    except stripe.StripeError as native:
        return also(refused, native)
    return refused
