"""Times are aware datetimes outside and integer microseconds inside."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

Span = timedelta | float | str
"""A length of time: a timedelta, seconds, or text such as ``"90s"`` or ``"1h30m"``."""

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_UNITS = {"ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_PART = r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|s|m|h|d|w) ?"


def micros(when: datetime, what: str = "a time") -> int:
    """Microseconds since the epoch."""
    if not isinstance(when, datetime):
        raise TypeError(f"{what} must be a datetime with a time zone, not {when!r}")
    if when.utcoffset() is None:
        raise ValueError(f"{what} has no time zone: {when.isoformat()}. Add tzinfo=UTC or another.")
    return (when - _EPOCH) // _MICROSECOND


def moment(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(at, _LAST))


def span(length: Span, what: str = "a duration", *, zero: bool = True) -> int:
    """A length of time in microseconds."""
    if isinstance(length, timedelta):
        total: float = length // _MICROSECOND
    elif isinstance(length, str):
        text = length.strip().translate(str.maketrans("SHDW", "shdw"))  # M may be months.
        if not re.fullmatch(f"(?:{_PART})+", text):
            raise ValueError(f"{what} is not a duration: {length!r}. Write 30s, 5m, 1h30m or 7d.")
        total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    elif isinstance(length, int | float) and not isinstance(length, bool):
        total = length * SECOND
    else:
        raise TypeError(f"{what} must be a timedelta, seconds or text such as '5m', not {length!r}")
    if not 0 <= total <= _LAST or (total == 0 and not zero):
        least = "zero or more" if zero else "more than zero"
        raise ValueError(f"{what} must be finite and {least}, not {length!r}")
    return round(total) or math.ceil(total)


def parse_time(text: str, now: int) -> datetime:
    """Read a time as people type it: ``now``, ``+2h``, or ISO 8601 with its zone."""
    text = text.strip()
    if text.lower() == "now":
        return moment(now)
    if text.startswith("+"):
        return moment(now + span(text[1:], "the time after '+'"))
    iso = re.sub(r" ?(UTC|GMT|Z)$", "Z", text.upper())
    # fromisoformat would read the "+02:00" of a date with a zone as a time of day.
    iso = re.sub(r"^(\d{4}-\d\d-\d\d) ?(Z|[+-]\d\d:?\d\d)$", r"\1T00:00\2", iso)
    try:
        when = datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time. Write now, +2h, or an ISO time such as 2030-06-30T12:00Z."
        ) from None
    if when.utcoffset() is None:
        raise ValueError(f"{text!r} has no time zone. Write {text}Z for UTC, or add an offset.")
    return moment(max(micros(when), 0))


@lru_cache(256)
def show_time(at: int | datetime) -> str:
    when = moment(at if isinstance(at, int) else max(micros(at), 0))
    return when.strftime("%Y-%m-%dT%H:%M:%SZ")


def show_span(length: int) -> str:
    """The two largest units, such as ``1h 5m``."""
    if length < SECOND:
        return f"{max(length, 0) // 1000}ms"
    for large, small in ("dh", "hm", "ms"):
        whole, rest = divmod(length, _UNITS[large])
        if whole:
            part = rest // _UNITS[small]
            return f"{whole}{large} {part}{small}" if part else f"{whole}{large}"
    return f"{length // SECOND}s"
