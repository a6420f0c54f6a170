"""Each vendor's real SDK, aimed at a loopback service, and that vendor's answers.

The answers are model-composed from the SDKs' sources and the vendors' docs, not captured live.
"""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import aiohttp
import boto3
import github
import requests
import slack_sdk
import stripe
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai
from google.genai import errors as genai_errors
from google.oauth2.credentials import Credentials
from googleapiclient.discovery import build_from_document
from googleapiclient.errors import HttpError
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry import FixedValueRetryIntervalCalculator as Fixed
from slack_sdk.http_retry import builtin_async_handlers, builtin_handlers
from slack_sdk.web.async_client import AsyncWebClient

OK = (200, {}, {"ok": True, "id": "1"})
WAIT = 1800
"""The seconds that each rate limit lasts."""
RETRY_AFTER = {"Retry-After": str(WAIT)}


def stripe_error(status, message, kind="invalid_request_error", headers=(), **more):
    body = {"error": {"type": kind, "message": message, **more}}
    return status, {"Stripe-Version": "2025-09-30.clover", **dict(headers)}, body


def slack_error(code, status=200, headers=(), **more):
    return status, dict(headers), {"ok": False, "error": code, **more}


def aws_error(status, code, message, headers=()):
    headers = {"Content-Type": "application/x-amz-json-1.0", **dict(headers)}
    return status, headers, {"__type": f"com.amazon.coral.service#{code}", "message": message}


def aws_xml(status, code, message, headers=()):
    error = f"<Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error>"
    body = f"<ErrorResponse>{error}</ErrorResponse>".encode()
    return status, {"Content-Type": "text/xml", **dict(headers)}, body


def aws_answers(error):
    return {
        "dead": error(403, "InvalidClientTokenId", "The security token is invalid."),
        "scope": error(400, "AccessDeniedException", "User is not authorized to perform this"),
        "limit": error(400, "ThrottlingException", "Rate exceeded", RETRY_AFTER),
        "spent": error(400, "ServiceQuotaExceededException", "A service quota was exceeded"),
        "5xx": error(500, "InternalFailure", "The request processing has failed"),
        "mistake": error(400, "ValidationException", "1 validation error detected"),
    }


def google_error(status, name, message, reason, headers=()):
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}
    error = {"code": status, "message": message, "status": name, "details": [info]}
    return status, dict(headers), {"error": error}


def github_limit(_):
    reset = str(int(time.time()) + WAIT)
    headers = {"X-RateLimit-Limit": "5000", "X-RateLimit-Remaining": "0"}
    return 403, {**headers, "X-RateLimit-Reset": reset}, {"message": "API rate limit exceeded for"}


STRIPE = {
    "dead": stripe_error(401, "Invalid API Key provided: sk_test_****ummy"),
    "scope": stripe_error(403, "It lacks the required permissions for this endpoint"),
    "limit": stripe_error(429, "Too many requests", headers=RETRY_AFTER, code="rate_limit"),
    "5xx": stripe_error(500, "An unknown error occurred", "api_error"),
    "mistake": stripe_error(402, "Your card was declined.", "card_error", code="card_declined"),
}
SLACK = {
    "dead": slack_error("token_revoked"),
    "scope": slack_error("missing_scope", needed="chat:write", provided="identify"),
    "limit": slack_error("ratelimited", 429, RETRY_AFTER),
    "spent": slack_error("message_limit_exceeded"),
    "5xx": slack_error("service_unavailable", 503),
    "mistake": slack_error("channel_not_found"),
}
GITHUB = {
    "dead": (401, {}, {"message": "Bad credentials", "status": "401"}),
    "scope": (403, {}, {"message": "Resource not accessible by personal access token"}),
    "limit": github_limit,
    "5xx": (502, {}, {"message": "Server Error"}),
    "mistake": (422, {}, {"message": "Validation Failed", "errors": [{"code": "missing_field"}]}),
}
GOOGLE = {
    "dead": google_error(400, "INVALID_ARGUMENT", "API key not valid.", "API_KEY_INVALID"),
    "scope": google_error(
        403, "PERMISSION_DENIED", "Insufficient scopes.", "ACCESS_TOKEN_SCOPE_INSUFFICIENT"
    ),
    "limit": google_error(
        429, "RESOURCE_EXHAUSTED", "Quota exceeded", "RATE_LIMIT_EXCEEDED", RETRY_AFTER
    ),
    "spent": google_error(403, "PERMISSION_DENIED", "Daily Limit Exceeded", "dailyLimitExceeded"),
    "5xx": google_error(503, "UNAVAILABLE", "It is unavailable.", "backendError"),
    "mistake": google_error(400, "INVALID_ARGUMENT", "Invalid JSON payload received.", "invalid"),
}


def stripe_client(url, **options):
    return stripe.StripeClient(
        "sk_test_dummy", base_addresses={"api": url}, max_network_retries=1, **options
    )


def stripe_sync(url, guard_it, **options):
    client = guard_it(stripe_client(url, **options))
    return lambda: client.v1.refunds.create({"charge": "ch_1"})


def stripe_session(url, guard_it):
    return stripe_sync(url, guard_it, http_client=stripe.RequestsClient(session=requests.Session()))


def stripe_async(url, guard_it):
    async def call():
        http = stripe.AIOHTTPClient()
        client = guard_it(stripe_client(url, http_client=http))
        try:
            await client.v1.refunds.create_async({"charge": "ch_1"})
        finally:
            await http.close_async()

    return lambda: asyncio.run(call())


def slack_sync(url, guard_it):
    kinds = (builtin_handlers.ConnectionErrorRetryHandler, builtin_handlers.ServerErrorRetryHandler)
    handlers = [kind(interval_calculator=Fixed(0)) for kind in kinds]
    client = guard_it(slack_sdk.WebClient("xoxb-dummy", f"{url}/", retry_handlers=handlers))
    return lambda: client.chat_postMessage(channel="C1", text="Hello")


def slack_async(url, guard_it):
    kinds = (
        builtin_async_handlers.AsyncConnectionErrorRetryHandler,
        builtin_async_handlers.AsyncServerErrorRetryHandler,
    )
    handlers = [kind(interval_calculator=Fixed(0)) for kind in kinds]
    client = guard_it(AsyncWebClient("xoxb-dummy", f"{url}/", retry_handlers=handlers))
    return lambda: asyncio.run(client.chat_postMessage(channel="C1", text="Hello"))


AWS = boto3.Session("AKIADUMMY", "dummy", region_name="us-east-1")


def aws_client(service, url, mode="standard"):
    config = Config(retries={"mode": mode, "total_max_attempts": 2})
    return AWS.client(service, endpoint_url=url, config=config)


def boto_json(url, guard_it):
    client = guard_it(aws_client("sqs", url, "legacy"))
    return lambda: client.purge_queue(QueueUrl=f"{url}/1/orders")


def boto_xml(url, guard_it):
    client = guard_it(aws_client("sns", url))
    return lambda: client.delete_topic(TopicArn="orders")


def github_client(url):
    pauses = {"seconds_between_requests": None, "seconds_between_writes": None}
    return github.Github(base_url=url, auth=github.Auth.Token("dummy"), **pauses)


def pygithub(url, guard_it):
    client = guard_it(github_client(url)).withLazy(True)
    return lambda: client.get_repo("acme/shop").create_issue("Broken")


def google_service(url, **options):
    """Its discovery document is given, so that none is fetched."""
    send = {"id": "mail.send", "path": "send", "httpMethod": "POST", "request": {"$ref": "Any"}}
    document = {
        "name": "mail",
        "rootUrl": f"{url}/",
        "servicePath": "",
        "schemas": {"Any": {"id": "Any", "type": "object", "properties": {}}},
        "resources": {"messages": {"methods": {"send": send}}},
    }
    return build_from_document(document, credentials=Credentials("dummy", **options))


def google_api(url, guard_it):
    service = guard_it(google_service(url))
    return lambda: service.messages().send(body={"raw": "Hello"}).execute(num_retries=1)


def genai_client(url):
    retries = {"attempts": 2, "initial_delay": 0.001, "max_delay": 0.001}
    options = {"base_url": url, "retry_options": retries}
    return genai.Client(api_key="dummy", vertexai=False, http_options=options)


def genai_with_a_certificate(url):
    """With one, it sends through google-auth's sessions."""
    retries = {"attempts": 2, "initial_delay": 0.001, "max_delay": 0.001}
    options = {"base_url": url, "retry_options": retries}
    where = {"project": "shop", "location": "global", "credentials": Credentials("dummy")}
    return genai.Client(vertexai=True, http_options=options, **where)


def genai_sync(url, guard_it, make=genai_client):
    client = guard_it(make(url))
    return lambda: client.models.generate_content(model="gemini", contents="Hello")


def genai_async(url, guard_it, make=genai_client):
    client = guard_it(make(url))

    async def call():
        try:
            await client.aio.models.generate_content(model="gemini", contents="Hello")
        finally:
            await (await client._api_client._get_aiohttp_session()).close()

    return lambda: asyncio.run(call())


def plain_aiohttp(url, guard_it):
    async def call():
        async with guard_it(aiohttp.ClientSession(raise_for_status=True)) as session:
            await session.put(url, json={"raw": "Hello"})  # which aiohttp would send again

    return lambda: asyncio.run(call())


class Sdk(NamedTuple):
    connect: Callable
    """Given a URL and what guards a client, it returns a function that makes one write."""
    answers: dict
    error: type[Exception]
    keyed: bool = False
    """It puts an idempotency key on each write."""


SDKS = {
    "stripe": Sdk(stripe_sync, STRIPE, stripe.StripeError, keyed=True),
    "stripe-session": Sdk(stripe_session, STRIPE, stripe.StripeError, keyed=True),
    "stripe-async": Sdk(stripe_async, STRIPE, stripe.StripeError, keyed=True),
    "slack": Sdk(slack_sync, SLACK, SlackApiError),
    "slack-async": Sdk(slack_async, SLACK, SlackApiError),
    "boto-json": Sdk(boto_json, aws_answers(aws_error), ClientError),
    "boto-xml": Sdk(boto_xml, aws_answers(aws_xml), ClientError),
    "github": Sdk(pygithub, GITHUB, github.GithubException),
    "google": Sdk(google_api, GOOGLE, HttpError),
    "genai": Sdk(genai_sync, GOOGLE, genai_errors.APIError),
    "genai-async": Sdk(genai_async, GOOGLE, genai_errors.APIError),
    "aiohttp": Sdk(plain_aiohttp, GOOGLE, aiohttp.ClientResponseError),
}
