"""The many ways in which services write a time. Whatever is malformed reads as None."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_NUMBER = re.compile(r"[0-9]{1,16}(?:\.[0-9]{1,18})?")
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,18})?)(ms|us|µs|ns|[dhms])")
_DURATION = re.compile(f"(?:{_PART.pattern}){{1,5}}")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# No wait is 31 years long, so a larger number counts from 1970: in seconds, then in milliseconds.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12
_LONGEST_DATE = 64


def number(text: str) -> float | None:
    """A plain decimal that is not negative: -1 is a placeholder, not an empty allowance."""
    return float(text) if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=256)
def duration(text: str) -> float | None:
    """Seconds, written as a number or as in `1m30s`."""
    if _DURATION.fullmatch(text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))
    return number(text)


def after(start: datetime, seconds: float | None) -> datetime | None:
    try:
        return None if seconds is None else start + timedelta(seconds=seconds)
    except (OverflowError, ValueError):
        return None


def from_epoch(value: float) -> datetime | None:
    return after(_EPOCH, value / 1000 if value >= _EPOCH_MILLISECONDS else value)


def date(text: str) -> datetime | None:
    """An HTTP date in any of its forms, ISO 8601, or `@epoch`. With no zone it is in UTC."""
    return _date(text.strip('"')) if len(text) <= _LONGEST_DATE else None


@lru_cache(maxsize=256)
def _date(text: str) -> datetime | None:
    if text.startswith("@"):
        seconds = number(text[1:].partition(";")[0])
        return None if seconds is None else from_epoch(seconds)
    try:
        if text[4:5] == "-" and text[:4].isdigit():
            parsed = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
        else:
            from email.utils import parsedate_to_datetime

            parsed = parsedate_to_datetime(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (OverflowError, ValueError, IndexError):
        return None


def moment(text: str, now: datetime, sent: str | None = None) -> datetime | None:
    """When a wait ends, given as a length or as a time on the clock that wrote `sent`."""
    seconds = duration(text) if len(text) <= _LONGEST_DATE else None
    if seconds is not None and seconds < _EPOCH_SECONDS:
        return after(now, seconds)
    stated = date(text) if seconds is None else from_epoch(seconds)
    if stated and sent and (theirs := date(sent)):
        skew = (now - theirs).total_seconds()
        # A date is cut to the second and takes time to arrive. One a day off is not a clock's.
        if 2 < abs(skew) < 86400:
            return after(stated, skew)
    return stated
