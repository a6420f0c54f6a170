"""Allowances, from the three `RateLimit` syntaxes and vendors' forms of them."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from lameduck.core.responses import times
from lameduck.core.responses.headers import LONGEST_VALUE, Headers, first
from lameduck.core.responses.reading import Bucket

_FAMILY = re.compile(r"(?:^|-)rate-?limit-(.+)")
_FIELDS = ("limit", "remaining", "reset")
_WINDOWS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "daily": 86400}
_DAY = 86400
_NOT_CALLS = ("token", "byte", "cost", "complexity", "point")
# Atlassian's preview of limits to come, and HubSpot's limit per second, which it has dropped.
_NOT_ENFORCED = re.compile(r"(?:^|-)beta-|-secondly")
_WINDOW = re.compile(r";\s*(?:w|window)=([0-9]{1,9})")
_USED_OF_TOTAL = {  # header: its form, and the window in seconds
    "x-shopify-shop-api-call-limit": (re.compile(r"^([0-9]{1,15}) ?/ ?([0-9]{1,15})$"), 20),
    "sforce-limit-info": (re.compile(r"(?<![\w-])api-usage=([0-9]{1,15})/([0-9]{1,15})"), 86400),
}
_GITHUB_WINDOWS = {"core": 3600, "graphql": 3600, "search": 60, "code_search": 60}


def read_buckets(headers: Headers, now: datetime) -> tuple[Bucket, ...]:
    """Every allowance in the headers, the one that binds first in front."""
    found: list[Bucket] = []
    families: dict[str, dict[str, str]] = {}
    for name, values in headers.items():
        if place := _place(name):
            families.setdefault(place[0], {})[place[1]] = values[0]
        elif name in _USED_OF_TOTAL:
            form, window = _USED_OF_TOTAL[name]
            if match := form.search(values[0]):
                used, total = int(match[1]), int(match[2])
                found.append(Bucket(max(total - used, 0), total, window=window))
    policies = _members(headers, "ratelimit-policy") or _members(headers, "x-ratelimit-policy")
    for name, fields in families.items():
        found.append(_of_family(name, fields, policies, headers, now))
    if policies or "ratelimit" in headers:
        found.extend(_structured(headers, policies, now))
    found = [b for b in found if b.remaining is not None or b.limit is not None or b.reset_at]
    if len(found) > 1:
        found.sort(key=_tightness)
    return tuple(found)


def _tightness(bucket: Bucket) -> tuple[float, float, float]:
    return (
        math.inf if bucket.remaining is None else bucket.remaining,
        -bucket.reset_at.timestamp() if bucket.reset_at else 0,
        math.inf if bucket.limit is None else bucket.limit,
    )


@lru_cache(maxsize=256)
def _place(header: str) -> tuple[str, str] | None:
    """The bucket and the field that a name such as `x-ratelimit-remaining-tokens` stands for."""
    family = _FAMILY.search(header)
    if not family or _NOT_ENFORCED.search(header):
        return None
    if family[1] == "reset-after":
        return "", "reset-after"
    words = family[1].split("-")
    field = next((word for word in words if word in _FIELDS), None)
    return ("-".join(word for word in words if word != field), field) if field else None


@lru_cache(maxsize=256)
def _named(bucket: str) -> tuple[int | None, bool]:
    """The window that a bucket's name gives away, and whether it counts calls."""
    window = next((_WINDOWS[word] for word in bucket.split("-") if word in _WINDOWS), None)
    return window, not any(unit in bucket for unit in _NOT_CALLS)


Members = tuple[tuple[Any, dict[str, Any]], ...]


def _of_family(
    name: str, fields: dict[str, str], policies: Members, headers: Headers, now: datetime
) -> Bucket:
    stated = fields.get("limit", "")
    remaining, limit = _leading(fields.get("remaining", "")), _leading(stated)
    if remaining is None and limit is None and "remaining" in fields:
        return Bucket()  # placeholders, whose reset means nothing either
    reset = fields.get("reset-after") or fields.get("reset")
    reset_at = times.moment(reset, now, first(headers, "date")) if reset else None
    window, counts_calls = _named(name)
    label = _route(headers) if counts_calls else name
    if inline := _WINDOW.search(stated):
        window = int(inline[1])
    elif policies:
        window = _window_for(limit, policies) or window
    elif "x-ratelimit-resource" in headers:
        window = _GITHUB_WINDOWS.get(first(headers, "x-ratelimit-resource"))
    elif name in ("requests", "tokens") and reset and reset_at:
        # Model providers name no window, and their reset is the time to refill what was used.
        if _refills_in_a_day(remaining, limit, times.duration(reset)):
            return Bucket(remaining, limit, reset_at, _DAY, counts_calls, gradual=True, name=label)
        window = 60 if (reset_at - now).total_seconds() <= 60 else None
    return Bucket(remaining, limit, reset_at, window or None, counts_calls, name=label)


def _route(headers: Headers) -> str:
    """The part of the service that a count is for, as GitHub and Discord name it."""
    route = first(headers, "x-ratelimit-resource") or first(headers, "x-ratelimit-bucket")
    return "" if route == "core" else route


def _refills_in_a_day(remaining: int | None, limit: int | None, seconds: float | None) -> bool:
    if remaining is None or limit is None or not seconds or remaining >= limit:
        return False
    return 0.9 < seconds * limit / (limit - remaining) / _DAY < 1.1


def _structured(headers: Headers, policies: Members, now: datetime) -> Iterator[Bucket]:
    fields = dict(_members(headers, "ratelimit", "dictionary"))
    if "remaining" in fields:
        remaining, limit, reset = (
            _count(fields.get(key, {}).get("value")) for key in ("remaining", "limit", "reset")
        )
        yield Bucket(remaining, limit, times.after(now, reset), _window_for(limit, policies))
        return
    declared = {str(name): policy for name, policy in policies if "q" in policy}
    reported = [(str(name), usage) for name, usage in _members(headers, "ratelimit")]
    unreported = declared.keys() - {name for name, _ in reported}
    for name, usage in (*reported, *((name, {}) for name in sorted(unreported))):
        policy = declared.get(name, {})
        remaining = _count(usage.get("r"))
        if usage and remaining is None:
            continue
        yield Bucket(
            remaining,
            _count(policy.get("q")),
            times.after(now, _count(usage.get("t"))),
            _count(policy.get("w")) or None,
            str(policy.get("qu", "requests")) in ("request", "requests"),
            name="" if "qu" not in policy else name,
        )


def _window_for(limit: int | None, policies: Members) -> int | None:
    """The older drafts name a policy by its limit, as in `100;w=60`."""
    return next((_count(policy.get("w")) for name, policy in policies if name == limit), None)


def _members(headers: Headers, name: str, shape: str = "list") -> Members:
    if name not in headers:
        return ()
    text = ", ".join(headers[name])
    if len(text) > LONGEST_VALUE or (shape == "dictionary" and "remaining" not in text):
        return ()
    return _parse(text, shape)


@lru_cache(maxsize=64)
def _parse(text: str, shape: str) -> Members:
    import http_sf

    try:
        parsed: Any = http_sf.parse(text.encode(), tltype=shape)
    except (ValueError, IndexError, OverflowError):
        return ()
    if shape == "dictionary":
        return tuple((key, {"value": member[0]}) for key, member in parsed.items())
    return tuple(parsed)


def _count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def _leading(text: str) -> int | None:
    """The first number of `100, 100;w=60`."""
    amount = times.number(text.partition(",")[0].partition(";")[0].strip())
    return None if amount is None else int(amount)
