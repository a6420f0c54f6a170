"""How servers that know nothing of Lameduck say that a call failed."""

import json
from typing import NamedTuple

_GITHUB = "failed to create issue: POST https://api.github.com/repos/acme/shop/issues: "


class Wording(NamedTuple):
    text: str
    is_error: bool = True
    """Some servers pass their vendor's body on as a result like any other."""


def _slack(error, **more):
    return Wording(json.dumps({"ok": False, "error": error, **more}), is_error=False)


def _notion(status, code, message):
    body = {"status": status, "object": "error", "code": code, "message": message}
    return Wording(json.dumps(body), is_error=False)


LASTING = (
    Wording(_GITHUB + "401 Bad credentials []"),
    Wording(_GITHUB + "403 Resource not accessible by personal access token []"),
    Wording("Error: Expired API Key provided: sk_live_****4242"),
    Wording("Error code: 429 - You exceeded your current quota, please check your plan."),
    _slack("token_expired"),
    _slack("missing_scope", needed="chat:write", provided="channels:read"),
    _notion(401, "unauthorized", "API token is invalid."),
)
PASSING = (
    Wording(_GITHUB + "403 You have exceeded a secondary rate limit. Please wait. []"),
    Wording("Request failed with status code 429"),
    Wording("Error: connect ECONNREFUSED 127.0.0.1:5432"),
    Wording("Error: getaddrinfo EAI_AGAIN api.shop.example"),
    _slack("ratelimited"),
    _notion(429, "rate_limited", "You have been rate limited. Please try again in a few minutes."),
)
LOST = (
    Wording('failed to create issue: Post "https://api.github.com/": context deadline exceeded'),
    Wording("Request failed with status code 504"),
    Wording("Error: socket hang up"),
    Wording("MCP error -32001: Request timed out"),
    Wording("Server error '502 Bad Gateway' for url 'https://api.shop.example/orders'"),
)
