"""A clock that moves only when it is told to."""

import threading
from datetime import UTC, datetime

from lameduck.core.times import Span, micros, moment, span


class ManualClock:
    """Pass it as ``clock=``. A step that has to wait moves it on instead of sleeping."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = micros(start or datetime.now(UTC).replace(microsecond=0), "start")
        self._lock = threading.Lock()

    def __call__(self) -> datetime:
        return moment(self._now)

    def after(self, length: Span) -> datetime:
        """The time that it will be once ``length`` has passed."""
        return moment(self._now + span(length))

    def advance(self, length: Span) -> None:
        with self._lock:
            self._now += span(length)

    sleep = advance

    def set(self, when: datetime) -> None:
        """Jump to any time, an earlier one too."""
        self._now = micros(when)
