"""Finds the response in an SDK's exception. Classes are known by name, so none is imported."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from lameduck.core.responses.envelopes import LARGEST_BODY
from lameduck.core.responses.requests import HttpRequest


class CarriedResponse(NamedTuple):
    status: int
    headers: object
    """As the exception holds them."""
    pairs: list[tuple[str, str]]
    body: bytes
    request: HttpRequest | None = None


def response_in(error: BaseException) -> CarriedResponse | None:
    """The response for which this very exception was raised."""
    for kind in type(error).__mro__:
        if read := _READERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            try:
                status, headers, body, *request = read(error)
                pairs = [(str(name), str(value)) for name, value in (headers or {}).items()]
                return CarriedResponse(int(status), headers, pairs, _bytes(body), *request)
            except Exception:  # It was raised by hand, or before any response.
                return None
    return None


def _bytes(body: object) -> bytes:
    if not isinstance(body, bytes | str):
        body = json.dumps(body, default=str) if body else b""
    body = body[: LARGEST_BODY + 1]
    return body.encode(errors="replace") if isinstance(body, str) else body


def _whole(error: Any) -> tuple[Any, ...]:
    """Of httpx or requests. A body that has not been read is left to its caller."""
    response = error.response
    sent = vars(response).get("_request") or vars(response).get("request")
    request = None
    if sent is not None:
        body = getattr(sent, "_content", None) or getattr(sent, "body", None)
        body = body.encode(errors="replace") if isinstance(body, str) else body
        headers = [(str(name), str(value)) for name, value in sent.headers.items()]
        known = body if isinstance(body, bytes) else None
        request = HttpRequest(sent.method, str(sent.url), headers, known)
    return response.status_code, response.headers, getattr(response, "_content", b""), request


def _aws(error: Any) -> tuple[Any, ...]:
    about = error.response["ResponseMetadata"]
    return about["HTTPStatusCode"], about.get("HTTPHeaders"), error.response.get("Error")


def _slack(error: Any) -> tuple[Any, ...]:
    return error.response.status_code, error.response.headers, error.response.data


def _genai(error: Any) -> tuple[Any, ...]:
    request = _whole(error)[3] if hasattr(error.response, "status_code") else None
    if sent := getattr(error.response, "request_info", None):  # aiohttp's
        request = HttpRequest(sent.method, str(sent.url), list(sent.headers.items()), None)
    return error.code, getattr(error.response, "headers", None), error.details, request


_READERS: dict[tuple[str, str], Callable[[Any], tuple[Any, ...]]] = {
    ("httpx", "HTTPStatusError"): _whole,
    ("httpx2", "HTTPStatusError"): _whole,
    ("requests", "HTTPError"): _whole,
    ("openai", "APIStatusError"): _whole,
    ("anthropic", "APIStatusError"): _whole,
    ("aiohttp", "ClientResponseError"): lambda error: (error.status, error.headers, b""),
    ("pydantic_ai", "ModelHTTPError"): lambda error: (error.status_code, error.headers, error.body),
    ("stripe", "StripeError"): lambda error: (error.http_status, error.headers, error.http_body),
    ("slack_sdk", "SlackApiError"): _slack,
    ("botocore", "ClientError"): _aws,
    ("github", "GithubException"): lambda error: (error.status, error.headers, error.data),
    ("googleapiclient", "HttpError"): lambda error: (error.resp.status, error.resp, error.content),
    ("google", "APIError"): _genai,
    ("google", "RefreshError"): lambda error: (400, None, error.args[1]),
}
"""By package and class."""
