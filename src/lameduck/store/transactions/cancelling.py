"""How a wait for the database learns that its callers have been cancelled."""

import threading
import time
from collections.abc import Sequence
from typing import Protocol

LAST_CHANCE = 3.0
"""Seconds that a transaction still gets. After them it fails, as when the database is away."""


class Cancellable(Protocol):
    cancelled_at: float | None


class _Serving(threading.local):
    jobs: Sequence[Cancellable] = ()
    """Those that the thread is working for."""


this_thread = _Serving()


def cancelled_for() -> float:
    """Seconds since the last of them was cancelled. Zero while any is still wanted."""
    now = time.monotonic()
    return min((now - (job.cancelled_at or now) for job in this_thread.jobs), default=0)


def overdue() -> bool:
    return cancelled_for() > LAST_CHANCE
