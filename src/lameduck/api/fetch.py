"""One small HTTP exchange on the standard library, so that the core install needs no client."""

import time
from collections.abc import Mapping
from functools import cache
from http.client import HTTPException
from typing import NamedTuple
from urllib import request
from urllib.parse import urlsplit

LARGEST_ANSWER = 1024 * 1024
TIMEOUT = 5.0


class Fetched(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def check_url(url: str, *, private: bool = False) -> str:
    """`private` is for a URL that must not be read or altered on the way."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise ValueError("The URL must begin with https:// or http://, and hold no user name.")
    if private and parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise ValueError(f"Use https:// for {parts.hostname}: plain HTTP is for loopback only.")
    return url


def fetch(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    largest: int = LARGEST_ANSWER,
    timeout: float = TIMEOUT,
) -> Fetched:
    """GET, or POST a body. No redirect is followed, since it would take the credential along."""
    host = urlsplit(url).hostname or ""
    deadline = time.monotonic() + timeout
    try:
        asked = request.Request(url, body, {"User-Agent": "lameduck", **headers})
        with _opener(_is_loopback(host)).open(asked, timeout=timeout) as response:
            content = bytearray()
            while len(content) < largest and (part := response.read1(65536)):
                content += part
                if time.monotonic() > deadline:
                    break
            return Fetched(response.status, response.getheaders(), bytes(content))
    except OSError as error:
        raise ConnectionError(f"{host} did not answer: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError) as error:
        # Their text quotes the header or the URL, either of which may hold a credential.
        kind = type(error).__name__
        raise ConnectionError(
            f"The request to {host} or its answer is malformed ({kind})"
        ) from None


@cache
def _opener(direct: bool) -> request.OpenerDirector:
    opener = request.OpenerDirector()
    opener.add_handler(request.ProxyHandler({} if direct else None))
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.HTTPSHandler())
    return opener


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")
