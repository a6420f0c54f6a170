"""Classifies a response: by machine code, then headers, then a few phrases, then status."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from lameduck.core.responses import envelopes, lost, scopes, times
from lameduck.core.responses import headers as fields
from lameduck.core.responses.buckets import read_buckets
from lameduck.core.responses.envelopes import Error
from lameduck.core.responses.headers import Headers, Pairs, first
from lameduck.core.responses.reading import LASTING, LOSSES, Bucket, Kind, Reading, Scope
from lameduck.core.responses.rules import Rule, match
from lameduck.core.responses.text import parts, read_text
from lameduck.core.responses.vendors import BY_STATUS, VENDOR_RULES

# An hour, and a little for an hourly window whose reset is rounded up.
_LONGEST_PASSING_WAIT = timedelta(minutes=62)
_SHORTEST_LASTING_WAIT = timedelta(minutes=2)
# Statuses that are given before a request is acted on. A conflict, say, may come after.
_TURNED_AWAY = frozenset({400, 402, 404, 405, 406, 410, 411, 412, 413, 414, 415, 422, 428, 431})
OVERLOADED = 529
"""Says that the service had no room to start on the request, which no other 5xx does."""
_MONEY = r"\bcredits?\b(?! card)|billing"
# What a message must speak of before its words outweigh its status. "Quota" alone is not enough.
_WORTH_READING = {
    400: re.compile(rf"{_MONEY}|api.?key", re.IGNORECASE),
    403: re.compile(rf"{_MONEY}|api.?key|token|balance|limit|exceed|too many", re.IGNORECASE),
    429: re.compile(rf"{_MONEY}|balance|daily|per.day|month", re.IGNORECASE),
}
_LIKE_A_STATUS = {
    Kind.RATE_LIMITED: 429,
    Kind.QUOTA_EXHAUSTED: 429,
    Kind.CREDENTIAL_EXPIRED: 401,
    Kind.DENIED: 403,
}
_EVENT_TYPES = {
    "overloaded_error": OVERLOADED,
    "not_found_error": 404,
    "invalid_request_error": 400,
}


def read_response(
    status: int, headers: Pairs, body: bytes = b"", *, now: datetime, rules: Iterable[Rule] = ()
) -> Reading:
    """Say what a response shows about the capability behind it.

    `headers` are pairs or a mapping, and `body` is the decompressed bytes. Your `rules` are tried
    before the built-in ones. Whatever is malformed in the response is ignored.
    """
    if now.utcoffset() is None:
        raise ValueError("now has no time zone. Pass an aware datetime: datetime.now(UTC).")
    return read_error(status, headers, error_in(status, body), now, rules)


def error_in(status: int, body: bytes, first_field: str | None = None) -> Error | None:
    """``first_field`` is that of the GraphQL mutation that was sent."""
    return (envelopes.of_failure if status >= 400 else envelopes.of_success)(body, first_field)


def read_error(
    status: int, headers: Pairs, error: Error | None, now: datetime, rules: Iterable[Rule]
) -> Reading:
    """`read_response`, once the body has been searched."""
    found = fields.gather(headers, everything=error is not None)
    if error is None and fields.is_silent(found):
        return Reading(Kind.OK)

    buckets = read_buckets(found, now)
    tightest = buckets[0] if buckets else Bucket()
    shown = fields.announcements(found)
    shown.update(
        buckets=buckets,
        remaining=tightest.remaining,
        limit=tightest.limit,
        reset_at=tightest.reset_at,
    )
    if error is None:
        return Reading(Kind.OK, retry_at=_stated_retry(found, now), **shown)

    for code in (first(found, "x-amzn-errortype"), first(found, "x-amzn-query-error")):
        error.add_code(code)
    error.add_code(fields.challenge(found).get("error", ""))
    rule, seen = _recognise(status, found, error, (*rules, *VENDOR_RULES))
    kind, scope = (rule.kind, rule.scope) if rule else _by_status(status, found, tightest, now)
    if scope is Scope.URL and rule is None:
        kind = _by_words(kind, status, error, now)
    retry_at = _retry_at(kind, found, error, tightest, now)
    if retry_at is None and rule:
        retry_at = times.after(now, rule.wait)
    if kind is Kind.RATE_LIMITED and retry_at and retry_at - now > _LONGEST_PASSING_WAIT:
        kind = Kind.QUOTA_EXHAUSTED
    turned_away = status in _TURNED_AWAY or (status < 400 and rule is not None)
    refused = (
        (kind in LOSSES and (status < 500 or rule is not None))
        or (kind is Kind.CALLER_ERROR and turned_away)
        or status == OVERLOADED
    )
    return Reading(
        kind,
        scope,
        refused=refused and not error.partial,
        partial=error.partial,
        reason=f"HTTP {status} {seen}".rstrip(),
        retry_at=retry_at,
        missing_scopes=scopes.required(found, error) if kind is Kind.DENIED else [],
        **shown,
    )


def status_of_event(error: Error, now: datetime, rules: Iterable[Rule]) -> int:
    """The status that an error in a stream would have had, had it come before the stream."""
    if error.status:
        return error.status
    named = [rule for rule in (*rules, *VENDOR_RULES) if rule.codes or rule.phrases]
    for status in (429, 401, 403, 404, 400):
        if _recognise(status, {}, error, named)[0]:
            return status
    said = read_text("\n".join([*error.codes, error.message]), now=now).kind
    typed = (_EVENT_TYPES[code] for code in error.codes if code in _EVENT_TYPES)
    return _LIKE_A_STATUS.get(said) or next(typed, 500)


def _by_words(kind: Kind, status: int, error: Error, now: datetime) -> Kind:
    """An unknown vendor's words may show a lost answer, a bad key, or that credit is spent."""
    if (kind is Kind.CALLER_ERROR or status == 402) and lost.says_lost(error):
        return Kind.TRANSIENT
    if status not in _WORTH_READING or not _WORTH_READING[status].search(error.message):
        return kind
    said = read_text(error.message, now=now, status=status).kind
    telling = (Kind.QUOTA_EXHAUSTED, Kind.RATE_LIMITED, Kind.CREDENTIAL_EXPIRED)
    return said if said in telling else kind


def _recognise(
    status: int, headers: Headers, error: Error, rules: Iterable[Rule]
) -> tuple[Rule | None, str]:
    for rule in rules:
        if (seen := match(rule, status, headers, error)) is not None:
            return rule, seen
    return None, ""


def _by_status(status: int, headers: Headers, bucket: Bucket, now: datetime) -> tuple[Kind, Scope]:
    if status in (403, 429) and bucket.remaining == 0:
        spent = not bucket.reset_at and (bucket.window or 0) >= 86400
        return Kind.QUOTA_EXHAUSTED if spent else Kind.RATE_LIMITED, Scope.OPERATION
    if status in (403, 429) and _stated_retry(headers, now):
        return Kind.RATE_LIMITED, Scope.OPERATION
    if status == 404 and scopes.lacking_on_github(headers):
        return Kind.DENIED, Scope.URL
    return BY_STATUS.get(status, Kind.TRANSIENT if status >= 500 else Kind.CALLER_ERROR), Scope.URL


def _stated_retry(headers: Headers, now: datetime) -> datetime | None:
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if name in headers and (milliseconds := times.number(first(headers, name))) is not None:
            return times.after(now, milliseconds / 1000)
    for value in headers.get("retry-after", ()):
        if stated := times.moment(value, now, first(headers, "date")):
            return max(stated, now)
    return None


def _retry_at(
    kind: Kind, headers: Headers, error: Error, bucket: Bucket, now: datetime
) -> datetime | None:
    if stated := _stated_retry(headers, now):
        return stated
    if kind in LOSSES and error.resets and (resets := times.moment(error.resets, now)):
        return max(resets, now)
    hinted = times.after(now, error.wait)
    if hinted is None and kind in (Kind.RATE_LIMITED, Kind.QUOTA_EXHAUSTED, Kind.TRANSIENT):
        hinted = parts.retry_at(parts.words(error.message), now)
    # Gemini suggests half a minute for a quota that is gone for the day.
    if hinted and (kind not in LASTING or hinted - now > _SHORTEST_LASTING_WAIT):
        return hinted
    # A refusal that gives a reset and no count is about that bucket.
    empty = bucket.remaining == 0 or (bucket.remaining is None and kind is Kind.RATE_LIMITED)
    if empty and bucket.reset_at and kind in (Kind.RATE_LIMITED, Kind.QUOTA_EXHAUSTED):
        return max(bucket.reset_at, now)
    return None
