"""A process's copy of what operators have imposed, so that most requests need no store."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from lameduck.capabilities.access import View
from lameduck.errors import StoreError
from lameduck.store import standings
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers
from lameduck.store.store import Store

POLL = 0.1
"""Seconds between looks at the store's revision."""
SETTLED = 0.15
"""Seconds after a change by which every process has seen it."""
SLOW = 0.5
"""Seconds after which a store that has not answered is taken to be down."""
IDLE = 60.0
"""Seconds without a request after which it stops looking."""

_log = logging.getLogger("lameduck")


class StandingWatch:
    """A thread keeps `view` current while requests come. A change in this process shows at once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.view = View("", [])
        self.announced: dict[str, int] = {}
        self.listers: list[Callable[[], Iterable[str]]] = []
        """Each gives the names that one mount covers."""
        self.served: frozenset[str] = frozenset()
        self._stored: frozenset[str] = frozenset()
        self._seen: float | None = None
        """The last change by this process that `view` holds. None if it may lack any."""
        self._asked: float | None = None
        """Since when the store has given no answer."""
        self._wanted_until = 0.0
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        self._starting = threading.Lock()
        self._next: Future[None] = Future()

    def names(self) -> frozenset[str]:
        self.serve(name for lister in self.listers for name in lister())
        return self.served

    def serve(self, names: Iterable[str]) -> None:
        """Have the store learn of these, so that commands know them."""
        if new := {name for name in names if name not in self.served}:
            self.served, self._seen = self.served | new, None

    @property
    def down(self) -> bool:
        asked = self._asked
        return asked is not None and time.monotonic() - asked > SLOW

    def pending(self) -> Future[None] | None:
        """None if `view` will do. Else the next look at the store, which is worth a short wait."""
        self._wanted_until = time.monotonic() + IDLE
        running = self._thread is not None and self._thread.is_alive()
        if running and self._seen == self._store.database.revised_at:
            return None
        look = self._next
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._seen = None
                self._thread = threading.Thread(target=self._poll, name="lameduck", daemon=True)
                self._thread.start()
        if self.down:
            return None
        self._wake.set()
        return look

    def _poll(self) -> None:
        while time.monotonic() < self._wanted_until:
            self._wake.clear()
            look, self._next = self._next, Future()
            self.refresh()
            look.set_result(None)
            self._wake.wait(POLL)

    def refresh(self) -> None:
        was_down, names, revised = self.down, self.served, self._store.database.revised_at
        self._asked = self._asked or time.monotonic()
        try:
            self.view, self.announced = self._store.transact(Mode.READ, self._read)
            if names != self._stored:
                self._store_names(names)
        except StoreError as error:
            if not was_down:
                _log.warning("Routes and tools go by their last known standings. %s", error)
            self._asked = time.monotonic() - 2 * SLOW
        else:
            self._asked, self._seen = None, revised if names is self.served else None

    def _read(self, tx: Tx) -> tuple[View, dict[str, int]]:
        revision = standings.revision(tx)
        if revision == self.view.revision:
            return self.view, self.announced
        return View(revision, callers.imposed(tx)), callers.announced(tx)

    def _store_names(self, names: frozenset[str]) -> None:
        if new := names - self._store.transact(Mode.READ, callers.served):
            self._store.transact(Mode.WRITE, callers.add_served, new)
        self._stored = names

    def close(self) -> None:
        self._wanted_until = 0.0
        self._wake.set()
        if self._thread:
            self._thread.join(SLOW)


def let_mounts_see(store: Store) -> None:
    """Wait until what this process changed holds in the others, if any has a mount."""
    left = store.database.revised_at + SETTLED - time.monotonic()
    if left > 0 and store.transact(Mode.READ, callers.served):
        time.sleep(left)
