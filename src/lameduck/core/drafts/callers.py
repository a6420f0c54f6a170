"""Who still calls something that is being retired."""

from datetime import datetime

from msgspec import Struct

ANONYMOUS = "(anonymous)"
"""The one caller to whom all requests belong that have no owner."""


class CallerActivity(Struct, frozen=True):
    caller: str
    calls: int
    """With those that were refused."""
    refused: int
    first: datetime
    last: datetime


class CallsInPeriod(Struct, frozen=True):
    start: datetime
    end: datetime
    calls: int
    refused: int


class CallersReport(Struct, frozen=True, kw_only=True):
    name: str
    since: datetime | None
    """When the retirement was announced. None if there is none, and so nothing is recorded."""
    total: int
    callers: list[CallerActivity]
    """Up to a limit, the latest first."""
    periods: list[CallsInPeriod]
    """By the minute, the hour or the day, the oldest first. Quiet ones are left out."""
