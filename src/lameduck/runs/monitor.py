"""Keeps looking while runs are idle, so that a handoff is committed before a capability goes."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.run_states import RunState
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, transact
from lameduck.runs import findings, handoffs
from lameduck.runs.plan import Portion
from lameduck.runs.session import Session
from lameduck.store import standings
from lameduck.store.database import Mode, Tx

TICK = 1.0
"""Seconds between looks at the store, and the most by which a periodic probe is late."""
_AT_ONCE = 32
"""Runs that are judged in one transaction, which a step may have to wait for."""


class Monitor:
    """One thread for a guard's open runs. It ends when there are none."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self.start_afresh()
        _monitors.add(self)

    def start_afresh(self) -> None:
        self._sessions: set[Session] = set()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None

    def add(self, session: Session) -> None:
        with self._lock:
            self._sessions.add(session)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="lameduck", daemon=True)
                self._thread.start()

    def discard(self, session: Session) -> None:
        with self._lock:
            self._sessions.discard(session)

    def _run(self) -> None:
        while True:
            pause = min(
                [TICK, *(w.every / SECOND for w in list(self._access.probes.watches.values()))]
            )
            time.sleep(pause)
            with self._lock:
                sessions = list(self._sessions)
                if not sessions:
                    self._thread = None
                    return
            reviews = (sessions[at : at + _AT_ONCE] for at in range(0, len(sessions), _AT_ONCE))
            for flow in (self._probe(sessions, pause), *map(self._review, reviews)):
                with _logged():
                    drive(flow)

    def _probe(self, sessions: list[Session], patience: float) -> Flow[None]:
        now = self._access.clock.now()
        due = [w for w in list(self._access.probes.watches.values()) if w.older_than(w.every, now)]
        loop = next((session.entry.loop for session in sessions if session.entry.loop), None)
        yield from self._access.probes.look(sorted(due, key=lambda w: w.at or 0), loop, patience)

    def _review(self, sessions: list[Session]) -> Flow[None]:
        """Commit the handoffs of runs whose work no longer fits. A next step decides afresh."""
        store, idle = self._access.store, list(filter(_idle, sessions))
        if idle and self._access.unstored_limits:
            yield from self._access.store_limits()
        for session in (yield from transact(store, Mode.READ, _doomed_runs, idle)) if idle else ():
            with _logged():
                yield from transact(store, Mode.SYNCED, _hand_off, session)


_monitors: WeakSet[Monitor] = WeakSet()


def _after_fork() -> None:
    """The open runs, the lock and the calls under way are the parent's."""
    for monitor in _monitors:
        monitor.start_afresh()
        monitor._access.testing.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def _logged(*but: type[Exception]) -> Iterator[None]:
    """One run's fault must not cost the others their handoffs. Its next step reports it."""
    try:
        yield
    except but:
        raise
    except Exception:
        logging.getLogger("lameduck").debug("Monitoring failed", exc_info=True)


def _doomed_runs(tx: Tx, sessions: list[Session]) -> list[Session]:
    revision, doomed = standings.revision(tx), []
    for session in sessions:
        with _logged(tx.database.error):
            if _doomed(_verdict(tx, session, revision)):
                doomed.append(session)
    return doomed


def _verdict(tx: Tx, session: Session, revision: str | None = None) -> Verdict:
    gate = session.plan.gate(tx, session.access.clock.now(), revision)
    return session.plan.ask(gate, Portion())[0]


def _idle(session: Session) -> bool:
    """A run that goes as far as is safe is not stopped by the size of its plan."""
    planned = session.plan.totals and not session.plan.policy.partial
    return bool(planned) and session.state == RunState.RUNNING and not session.entry.closing


def _doomed(verdict: Verdict) -> bool:
    return verdict.stops and verdict.code != Code.NO_MONITORING


def _hand_off(tx: Tx, session: Session) -> None:
    session.fence(tx)
    verdict = _verdict(tx, session)
    if _idle(session) and _doomed(verdict):
        findings.record(tx, session, verdict, session.access.clock.now())
        handoffs.park_in(tx, session, verdict)
