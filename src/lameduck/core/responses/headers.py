"""Picks out the few headers that bear on a standing, and reads the announcements among them."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from lameduck.core.responses import times

Pairs = Iterable[tuple[str, str]] | Iterable[tuple[bytes, bytes]] | Mapping[str, str]
Headers = dict[str, list[str]]

LONGEST_VALUE = 4096
MOST_REPEATS = 32

ANNOUNCING = frozenset(
    {"deprecation", "sunset", "warning", "x-api-deprecated", "x-shopify-api-deprecated-reason"}
)
_CONTEXT = frozenset({"date", "link"})
_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_SUCCESSOR = re.compile(r';\s*rel\s*=\s*(?:"[^"]*)?\bsuccessor-version\b', re.IGNORECASE)
_WARNING = re.compile(r'(?:^|,)\s*299 \S+ "((?:[^"\\]|\\.)*)"')
_PARAMETER = re.compile(r'(?<![\w-])([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*))')


def gather(pairs: Pairs, *, everything: bool) -> Headers:
    """Values by lower-case name. Of a success, only the few that can matter are decoded."""
    found: Headers = {}
    for raw, value in pairs.items() if hasattr(pairs, "items") else pairs:
        name, matters = _name(raw)
        if (matters or everything) and len(value) <= LONGEST_VALUE:
            values = found.setdefault(name, [])
            if len(values) < MOST_REPEATS:
                values.append(
                    (value if isinstance(value, str) else value.decode("latin-1")).strip()
                )
    return found


@lru_cache(maxsize=1024)
def _name(raw: str | bytes) -> tuple[str, bool]:
    name = (raw if isinstance(raw, str) else raw.decode("latin-1")).lower()
    return name, "limit" in name or "retry" in name or name in ANNOUNCING or name in _CONTEXT


def is_silent(headers: Headers) -> bool:
    return _CONTEXT.issuperset(headers)


def first(headers: Headers, name: str) -> str:
    return headers[name][0] if name in headers else ""


def challenge(headers: Headers) -> dict[str, str]:
    """The parameters of `WWW-Authenticate` (RFC 6750)."""
    return {
        name.lower(): quoted or bare
        for value in headers.get("www-authenticate", ())
        for name, quoted, bare in _PARAMETER.findall(value)
    }


def announcements(headers: Headers) -> dict[str, Any]:
    """The fields of a reading that tell of a coming end."""
    if ANNOUNCING.isdisjoint(headers):
        return {}
    warnings = tuple(
        text for value in headers.get("warning", ()) for text in _WARNING.findall(value)
    )
    deprecated_at = _earliest(headers, "deprecation")
    flags = (*headers.get("deprecation", ()), *headers.get("x-api-deprecated", ()))
    return {
        "deprecated": deprecated_at is not None
        or any(flag.strip('"').lower() in ("true", "?1") for flag in flags)
        or "x-shopify-api-deprecated-reason" in headers
        or any("deprecated" in text.lower() for text in warnings),
        "deprecated_at": deprecated_at,
        "sunset_at": _earliest(headers, "sunset"),
        "successor": _successor(headers),
        "warnings": warnings,
    }


def _earliest(headers: Headers, name: str) -> datetime | None:
    dates = (times.date(value.removeprefix("date=")) for value in headers.get(name, ()))
    return min(filter(None, dates), default=None)


def _successor(headers: Headers) -> str | None:
    for value in headers.get("link", ()):
        for link in _LINK.finditer(value):
            if _SUCCESSOR.search(link[2]):
                return link[1]
    return None
