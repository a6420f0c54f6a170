"""The names by which a loss that one HTTP request met is recognised in a later one."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec

from lameduck.core.masks import printable, secrecy

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"})

# An id, or the secret that a webhook carries in its path. `v1` and `oauth2` are neither.
_VARIES = re.compile(r"[0-9]+|(?=.*[0-9]).{8,}|.*[@%].*|(?=.*[A-Z])[\w-]{20,}")
_LONGEST_OPERATION = 200


class HttpRequest(NamedTuple):
    """`body` is None when it is a stream."""

    method: str
    url: str
    headers: Iterable[tuple[str, str]]
    body: bytes | None


class Identity(NamedTuple):
    credential: str
    """Tells one credential from another. It is too short to test a guess of one against."""
    operation: str
    """What all calls of this sort share: `POST /v1/chat/completions some-model`."""
    exact: str


class _Selectors(msgspec.Struct):
    """What picks the operation where one URL serves many."""

    model: object = None
    query: object = None


def identify(request: HttpRequest) -> Identity:
    url = urlsplit(request.url)
    headers = {name.lower(): value for name, value in request.headers}
    fields = [*headers.items(), *parse_qsl(url.query)]
    secrets = [v for name, v in fields if name != "cookie" and (secrecy(name) or name == "key")]
    # Cookies come and go with load balancers, so they count only where nothing else signs in.
    credential = _digest(url.netloc, *secrets or [headers.get("cookie", "")])[:6]
    path = "/".join("_" if _VARIES.fullmatch(part[:64]) else part for part in url.path.split("/"))
    selector = headers.get("x-amz-target") or _selector(request.body)
    operation = printable(f"{request.method} {path[:140]} {selector}".rstrip())
    body = sha256(request.body or b"").hexdigest()
    exact = _digest(credential, request.method, request.url, selector, body)
    return Identity(
        credential, operation.encode()[:_LONGEST_OPERATION].decode(errors="ignore"), exact
    )


def _selector(body: bytes | None) -> str:
    try:
        found = msgspec.json.decode(body or b"", type=_Selectors)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ""
    if isinstance(found.model, str):
        return found.model
    graphql = isinstance(found.query, str) and "{" in found.query
    return f"query {_digest(str(found.query))[:8]}" if graphql else ""


def _digest(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="replace")).hexdigest()
