"""Classifies an error's text: by users' rules, then by what it quotes, then by its words."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from lameduck.core.responses import lost, scopes, times
from lameduck.core.responses.envelopes import Error
from lameduck.core.responses.reading import LOSSES, Kind, Reading, Scope
from lameduck.core.responses.rules import Rule, match
from lameduck.core.responses.text import parts, signs
from lameduck.core.responses.vendors import BY_STATUS, VENDOR_RULES

_LONGEST_PASSING_WAIT = timedelta(minutes=62)
_MAY_HIDE_A_LOSS = (None, 400, 401, 402, 403, 422, 429)

UNKNOWN = Reading(Kind.CALLER_ERROR, reason="an error")
"""What a text reads as if nothing in it is recognised."""
_MISTAKE = Reading(Kind.CALLER_ERROR, reason="a mistake in the request")
PASSED_ON = Reading(Kind.CALLER_ERROR, reason="output that was passed on")
_LOST = Reading(Kind.TRANSIENT, reason="the answer was lost")
_UNSENT = Reading(Kind.TRANSIENT, refused=True, reason="no connection")
_REASONS = {
    Kind.RATE_LIMITED: "an error spoke of a rate limit",
    Kind.QUOTA_EXHAUSTED: "an error said that a quota or credit is spent",
    Kind.CREDENTIAL_EXPIRED: "an error said that the credential is not valid",
    Kind.DENIED: "an error said that access is denied",
    Kind.RETIRED: "an error said that it is retired",
}


def read_text(
    text: str, *, now: datetime, rules: Iterable[Rule] = (), status: int | None = None
) -> Reading:
    """Say what the text of an error shows. Pass its HTTP ``status`` if that is known.

    Only a rule, yours or a vendor's, gives a loss a `scope` wider than the one call.
    """
    if now.utcoffset() is None:
        raise ValueError("now has no time zone. Pass an aware datetime: datetime.now(UTC).")
    text = parts.tidy(text)
    words = parts.words(text)
    status = status or parts.status(words)
    error = Error(codes=parts.codes(text), message=text)
    reading, wait = _by_rule(rules, status or 0, error)
    if reading is None:
        reading, wait = _recognise(words, status, error)
    if reading.kind not in LOSSES:
        return reading
    kind, retry_at = reading.kind, None
    if kind in (Kind.RATE_LIMITED, Kind.QUOTA_EXHAUSTED):
        retry_at = parts.retry_at(words, now)
    retry_at = retry_at or times.after(now, wait)
    if kind is Kind.RATE_LIMITED and retry_at and retry_at - now > _LONGEST_PASSING_WAIT:
        kind = Kind.QUOTA_EXHAUSTED
    return Reading(
        kind,
        reading.scope,
        refused=not signs.PARTLY_DONE.search(words),
        reason=f"HTTP {status}, {reading.reason}" if status else reading.reason,
        retry_at=retry_at,
        missing_scopes=scopes.required({}, error) if kind is Kind.DENIED else [],
    )


def _by_rule(
    rules: Iterable[Rule], status: int | None, error: Error
) -> tuple[Reading | None, float | None]:
    """With no status, each rule is granted the one that it asks for."""
    for rule in rules:
        seen = match(rule, rule.statuses[0] if status is None else status, {}, error)
        if seen is not None:
            return Reading(rule.kind, rule.scope, reason=seen.strip() or "a rule"), rule.wait
    return None, None


# What these seek cannot be an ordinary word or a name, so they hold where no status is quoted.
_UNMISTAKABLE = tuple(
    rule
    for rule in VENDOR_RULES
    if rule.statuses
    and rule.kind is not Kind.CALLER_ERROR
    and not any(code.startswith("*") for code in rule.codes)
    and (rule.codes or rule.phrases)
)


def _recognise(words: str, status: int | None, error: Error) -> tuple[Reading, float | None]:
    """Where the signs disagree, the reading that cannot repeat a write comes first."""
    if signs.PASSED_ON.search(words):
        return PASSED_ON, None
    said = signs.ADVICE.sub("", words)
    if status is None and signs.MISTAKE.search(said):
        return _MISTAKE, None
    known, wait = _by_rule(VENDOR_RULES, status, error) if status else (None, None)
    if known and known.kind is Kind.RATE_LIMITED and _says_a_long_window_is_spent(said):
        return Reading(Kind.QUOTA_EXHAUSTED, Scope.URL, reason=_REASONS[Kind.QUOTA_EXHAUSTED]), None
    if known:
        return known, wait
    if (status and lost.is_lost(status)) or signs.BROKEN_OFF.search(said):
        return _LOST, None
    if status not in (None, 401, 403, 410, 429) and lost.says_lost(error):
        return _LOST, None
    if status is None and signs.NO_CONNECTION.search(said):
        return (_LOST if signs.PARTLY_DONE.search(words) else _UNSENT), None
    if status is None and signs.NO_ANSWER.search(signs.NOT_TO_BE_HAD.sub("taken", said)):
        return _LOST, None
    if status in _MAY_HIDE_A_LOSS:
        known, wait = _by_rule(_UNMISTAKABLE, None, error)
        kind = _loss_in(said, status) or (None if status else _hinted(words))
        # A code that many services share may be put to another use, which the words then show.
        if known and kind in (None, known.kind):
            return known, wait
    else:
        kind = Kind.RETIRED if status == 410 or signs.RETIRED.search(said) else None
    if kind is None:
        return (_MISTAKE if status else UNKNOWN), None
    return Reading(kind, Scope.URL, reason=_REASONS[kind]), None


def _says_a_long_window_is_spent(said: str) -> bool:
    """Services give the limit of a day the same code as that of a second."""
    spent = signs.QUOTA.search(said)
    return bool(
        spent and signs.LONG_WINDOW.search(spent[0]) and not signs.SHORT_WINDOW.search(said)
    )


def _loss_in(said: str, status: int | None) -> Kind | None:
    limited, spent = signs.RATE_LIMIT.search(said), signs.QUOTA.search(said)
    if limited or spent or status == 429:
        if signs.SHORT_WINDOW.search(said):
            return Kind.RATE_LIMITED
        lasting = spent or signs.LONG_WINDOW.search(said)
        return Kind.QUOTA_EXHAUSTED if lasting else Kind.RATE_LIMITED
    if status == 402:
        return None if signs.MISTAKE.search(said) else Kind.QUOTA_EXHAUSTED
    expired, denied = signs.BAD_CREDENTIAL.search(said), signs.NO_PERMISSION.search(said)
    if expired and denied:
        first = status != 401 and denied.start() <= expired.start()
        return Kind.DENIED if first else Kind.CREDENTIAL_EXPIRED
    if expired or denied:
        return Kind.DENIED if denied else Kind.CREDENTIAL_EXPIRED
    if status in BY_STATUS:
        return BY_STATUS[status]
    if signs.RETIRED.search(said):
        return Kind.RETIRED
    if signs.FORBIDDEN.search(said):
        return Kind.DENIED
    return Kind.CREDENTIAL_EXPIRED if signs.SIGN_IN.search(said) else None


def _hinted(words: str) -> Kind | None:
    """Some errors give nothing but the advice to sign in."""
    asks = "please" in words and signs.SIGN_IN.search(words.partition("please")[2][:30])
    return Kind.CREDENTIAL_EXPIRED if asks and "auth" in asks[0] else None
