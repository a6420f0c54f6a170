"""The connections that transactions run on, and what a lost one may have taken with it.

psycopg's own pool would hide why a connection fails, and keeps threads that a fork breaks.
"""

import threading
import time
from contextlib import suppress
from itertools import filterfalse
from queue import Empty, SimpleQueue

import psycopg

from lameduck.store.database import RETRY_FOR, Repair
from lameduck.store.postgres.address import StoreUrl
from lameduck.store.postgres.connecting import GLANCE, ending_session
from lameduck.store.postgres.hints import Hints
from lameduck.store.postgres.pipeline import Pipeline
from lameduck.store.transactions import cancelling

SIZE = 8
"""Connections, at most. They are opened as they are needed."""
MOST_UNSYNCED = 128
"""Repairs that are kept in memory. The commit after them is synced."""


class Pool:
    def __init__(self, address: StoreUrl, repairs: list[Repair], owners: set[str]) -> None:
        self._address, self._repairs, self._owners = address, repairs, owners
        self._open: set[Pipeline] = set()
        self.unsynced: list[Repair] = []
        """For commits that may not be on the disk yet. Replaced, never changed in place."""
        self._away = True
        self.was_lost = False
        self.reached = 0.0
        """When the server was first reached, or reached again."""
        self.forked()

    def take(self) -> Pipeline:
        if idle := self.take_idle():
            return idle
        self._await_place()
        try:
            pipeline = self._idle.pop() if self._idle else self._connect()
        except IndexError:
            self._places.put(None)
            return self.take()
        except BaseException:
            self._places.put(None)
            raise
        if self._lost:
            self._end_lost_sessions(pipeline)
        return pipeline

    def _await_place(self) -> None:
        give_up = time.monotonic() + RETRY_FOR
        while True:
            try:
                return self._places.get(timeout=GLANCE)
            except Empty:
                if time.monotonic() > give_up or cancelling.overdue():
                    busy = "all of this process's connections are busy"
                    raise psycopg.OperationalError(busy) from None

    def take_idle(self) -> Pipeline | None:
        """`take`, unless that means waiting or connecting."""
        if self._lost:
            return None
        try:
            self._places.get_nowait()
            return self._idle.pop()
        except Empty:
            return None
        except IndexError:
            self._places.put(None)
            return None

    def drop_hints(self) -> None:
        """Transactions that are under way keep the old ones, which nothing reads again."""
        self.hints = Hints(self._owners)

    def _connect(self) -> Pipeline:
        pipeline = Pipeline(self._address)
        with self._lock:
            self._open.add(pipeline)
            # This may be the first that is seen of a server that has crashed.
            self._repairs += self.unsynced
            self.unsynced = []
            self.drop_hints()
            if self._away:
                self._away, self.reached = False, time.monotonic()
        return pipeline

    def _end_lost_sessions(self, through: Pipeline) -> None:
        """Left alone, they keep their locks until the server finds that their client has gone."""
        try:
            for key in list(self._lost):
                through.send([(sql, ()) for sql in ending_session(key)])
                with suppress(psycopg.errors.InsufficientPrivilege):
                    through.answers()
                self._lost.discard(key)
        except BaseException:
            through.close()
            self.put_back(through)
            raise

    def put_back(self, pipeline: Pipeline) -> None:
        if pipeline.sound and pipeline in self._open:
            self._idle.append(pipeline)
        else:
            if not pipeline.sound:
                self._away = self.was_lost = True
                self._lost.add(pipeline.key)
                self.close()  # The others are likely to have gone with it.
            pipeline.close()
        self._places.put(None)

    def keep(self, repairs: list[Repair], began_with: Hints) -> None:
        """For a commit that was not synced. Newer hints mean that a crash may have come since."""
        with self._lock:
            if began_with is self.hints:
                self.unsynced = self.unsynced + repairs
            else:
                self._repairs += repairs

    def synced(self, earlier: list[Repair]) -> None:
        """Drop the repairs of the commits that a later one has taken to the disk."""
        with self._lock:
            if self.unsynced is earlier:
                self.unsynced = []
            else:
                self.unsynced = [*filterfalse(set(earlier).__contains__, self.unsynced)]

    def close(self) -> None:
        """Those that are in use are closed when they are put back."""
        with self._lock:
            self._open.clear()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def forked(self) -> None:
        while self._open:
            self._open.pop().forked()
        self._lock = threading.Lock()
        self._idle: list[Pipeline] = []
        self._lost: set[int] = set()
        self._places: SimpleQueue[None] = SimpleQueue()
        for _ in range(SIZE):
            self._places.put(None)
        self.unsynced = []
        self._repairs.clear()
        self.drop_hints()
