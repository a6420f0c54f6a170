"""Who may come in, and which of their headers go on."""

import ipaddress
from collections.abc import Collection, Mapping

from multidict import CIMultiDict
from yarl import URL

from lameduck.wire.http.endpoint import is_loopback

# These describe one connection, or an encoding that aiohttp has already undone.
_NOT_PASSED = frozenset(
    {
        *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
        *("proxy-authenticate", "proxy-authorization", "host", "alt-svc"),
        *("content-length", "content-encoding", "accept-encoding"),
    }
)


class OriginCheck:
    """Keeps out web pages, which can reach a loopback address through a name of their own."""

    def __init__(self, host: str, hosts: Collection[str], origins: Collection[str]) -> None:
        self._hosts = {name.lower() for name in (host, *hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    def objection(self, headers: Mapping[str, str]) -> str | None:
        host, origin = headers.get("Host", "").lower(), headers.get("Origin")
        name = _host_of(f"//{host}")
        if not (name == "localhost" or self._hosts & {name, host} or _is_address(name)):
            return f"The Host {host!r} is not allowed. Start the proxy with --allow-host."
        if origin is None or origin.lower() in self._origins or is_loopback(_host_of(origin)):
            return None
        return f"The Origin {origin!r} is not allowed. Start the proxy with --allow-origin."


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    named = headers.get("Connection", "").lower().replace(",", " ").split()
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _NOT_PASSED and lower not in named
    )


def _host_of(url: str) -> str:
    try:
        return URL(url).host or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
