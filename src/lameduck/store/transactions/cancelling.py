"""How a wait for the database learns that its callers have been cancelled."""

import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Protocol

LAST_CHANCE = 3.0
"""Seconds that a transaction still gets. After them it fails, as when the database is away."""


class Cancellable(Protocol):
    cancelled_at: float | None


served: ContextVar[Sequence[Cancellable]] = ContextVar("served", default=())
"""The jobs that this thread is working for."""


def cancelled_for() -> float:
    """Seconds since the last of them was cancelled. Zero while any is still wanted."""
    now = time.monotonic()
    return min((now - (job.cancelled_at or now) for job in served.get()), default=0)


def overdue() -> bool:
    return cancelled_for() > LAST_CHANCE
