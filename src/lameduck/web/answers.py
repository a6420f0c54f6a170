"""Standings and refusals as HTTP says them."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from email.utils import format_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from starlette.responses import Response

from lameduck.core.codes import Code
from lameduck.core.drafts import brownouts, states
from lameduck.core.standing import Standing
from lameduck.core.times import micros, moment

JSON = "application/json"
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUS = {
    Code.CREDENTIAL_EXPIRED: 401,
    Code.DENIED: 403,
    Code.QUOTA_EXHAUSTED: 429,
    # A brownout too. After a 503, a client could not know that its write was not made.
    Code.RATE_LIMITED: 429,
    Code.NOT_FOUND: 404,
    Code.DEPRECATED: 410,
    Code.TOOL_RETIRED: 410,
    Code.TOOL_WITHDRAWN: 410,
    states.EXPIRED: 410,
    states.CLOSED: 410,
    states.INVALID_REQUEST: 400,
    "INVALID_V": 422,
    states.KEY_REUSED: 422,
    # A client takes a 4xx to mean that nothing happened.
    Code.OUTCOME_UNKNOWN: 500,
    states.NOTHING_HAPPENED: 503,
    states.NOT_SERVED: 503,
}


def status_of(code: str) -> int:
    return next((number for start, number in _STATUS.items() if code.startswith(start)), 409)


def announcing(
    standing: Standing | None, deprecated: datetime | None, wait: int | None, link: str | None
) -> dict[str, str]:
    """RFC 9745, RFC 8594 and RFC 5829."""
    headers = {} if wait is None else {"Retry-After": str(wait)}
    if standing and standing.deadline and deprecated:
        headers["Deprecation"] = f"@{int(min(deprecated, standing.deadline).timestamp())}"
        headers["Sunset"] = format_datetime(moment(micros(standing.deadline)), usegmt=True)
    if standing and standing.brownouts:
        headers["Lameduck-Brownouts"] = brownouts.listed(standing.brownouts)
    if link:
        headers["Link"] = f'<{quote(link, safe="/:?#@&=%")}>; rel="successor-version"'
    return headers


def address_of(successor: str | None, values: Mapping[str, str], root: str) -> str | None:
    """A URL as it is, or a route's path with this request's ``values``. Other names have none."""
    if successor is None or successor.startswith(("https://", "http://")):
        return successor
    if not (route := re.fullmatch(r"(?:[A-Z]+ )?(/.*)", successor)):
        return None

    def filled(found: re.Match[str]) -> str:
        return quote(values[found[1]].lstrip("/")) if found[1] in values else found[0]

    return quote(root) + re.sub(r"{(\w+)}", filled, route[1])


def problem(
    status: int, code: str, message: str, headers: dict[str, str] | None = None, **more: Any
) -> Response:
    """RFC 9457."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": message, "code": code}
    return json_response(status, body | more, headers, "application/problem+json")


def json_response(
    status: int, body: object, headers: dict[str, str] | None = None, kind: str = JSON
) -> Response:
    return Response(json.dumps(body), status, HEADERS | (headers or {}), kind)
