"""Starts watching a write step, and says afterwards what it did past the guarded clients."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from lameduck.effects import blocks
from lameduck.effects.flow import Flow, poll
from lameduck.runs.admission import Admitted, Unseen
from lameduck.runs.http import impatience
from lameduck.runs.http.unseen import caches, drivers, files, sends, statements


def _watch_python() -> None:
    blocks.follow()
    impatience.watch_futures()
    sends.watch_sockets()
    sys.addaudithook(files.on_event)


_WAITING: dict[str, Callable[[], None]] = {
    "sys": _watch_python,
    "dbm": caches.watch_dbm,
    "shelve": caches.watch_shelves,
    "uvloop": sends.watch_streams,
    **statements.ORMS,
}
"""By module, what is set up once the program has imported that."""
_TO_WIND_UP = 0.25
"""Seconds. A worker tells the step of a refusal before it is back at its queue."""
_installing = threading.Lock()
_watched: frozenset[str] = frozenset()


def watch(call: Admitted) -> None:
    """Before a write step's function starts, as its effect may precede its first request."""
    global _watched
    if not sys.modules.keys().isdisjoint(_WAITING):
        with _installing:
            for module in [one for one in _WAITING if one in sys.modules]:
                with suppress(ImportError, AttributeError):  # Any use of it then counts.
                    _WAITING[module]()
                    _watched |= {module}
                del _WAITING[module]
    call.unseen = Unseen(watched=_watched)


def wind_up(call: Admitted) -> Flow[None]:
    """Give the step's workers a moment to end, before `effect_of` is asked."""
    if unseen := call.unseen:
        yield from poll(lambda: unseen.effect or not blocks.has_work_out(call), _TO_WIND_UP)


def effect_of(call: Admitted, function: object, error: BaseException) -> str | None:
    """Something else that a step did before ``function`` raised, in words."""
    unseen = call.unseen
    if unseen is None:
        return "began before lameduck.http was imported"
    if not unseen.effect and blocks.has_work_out(call):
        return "left work with another thread or task"
    if unseen.effect:
        return unseen.effect
    if created := set(unseen.created):
        return f"wrote to {min(created)}"
    driver = drivers.reached(function, error, unseen)
    return driver and f"may have written through {driver}"
