"""The lock by which other processes see that this one lives."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg

from lameduck.errors import StoreError
from lameduck.store.postgres.address import StoreUrl
from lameduck.store.postgres.connecting import end_session
from lameduck.store.postgres.pipeline import Pipeline

_PAUSE = 0.1
"""Seconds between tries to reach a server that is away."""


class Presence:
    """An advisory lock on a connection of its own. A thread takes it again if that is lost.

    ``tell`` hears whether it is held.
    """

    def __init__(self, address: StoreUrl, tell: Callable[[bool], None]) -> None:
        self._address, self._tell = address, tell
        self._pipeline = Pipeline(address)
        self._holder = 0
        """The key of the session that took the lock last."""
        self._ended = threading.Event()
        self._changing = threading.RLock()
        try:
            ((born,),) = self._pipeline.ask(f"SELECT {microseconds('clock_timestamp()')}")
            self.token = f"{born:016x}{os.urandom(6).hex()}"
            self._take()
        except BaseException:
            self._pipeline.close()
            raise
        self._thread = threading.Thread(target=self._keep, name="lameduck-presence", daemon=True)
        self._thread.start()

    def _take(self) -> None:
        """A lost session may still hold it. That is ended once this one is next in line."""
        key = self._address.key(self.token)
        if not self._pipeline.ask("SELECT pg_try_advisory_lock(?)", key)[0][0]:
            self._pipeline.send([("SELECT pg_advisory_lock(?)::text", (key,))])
            with suppress(psycopg.errors.InsufficientPrivilege):
                end_session(self._address, self._holder)
            self._pipeline.answers()
        self._holder = self._pipeline.key
        self._tell(True)

    def _keep(self) -> None:
        while True:
            with suppress(psycopg.Error):
                while not self._ended.is_set():
                    self._pipeline.wait()
            self._tell(False)
            with self._changing:
                self._pipeline.close()
            if self._ended.wait(_PAUSE):
                return
            while not self._come_back():
                if self._ended.wait(_PAUSE):
                    return

    def _come_back(self) -> bool:
        try:
            self._pipeline = Pipeline(self._address)
            self._take()
        except (psycopg.Error, StoreError):
            with self._changing:
                self._pipeline.close()
            return False
        return True

    def end(self) -> None:
        """Hang up. The server drops the lock and hangs up too, which ends the thread."""
        self._ended.set()
        with self._changing, suppress(OSError):
            if self._pipeline.sound:
                borrowed = socket.socket(fileno=self._pipeline.socket)
                try:
                    borrowed.shutdown(socket.SHUT_WR)
                finally:
                    borrowed.detach()
        if self._thread is not threading.current_thread():  # The collector may run in it.
            self._thread.join(1)

    def forked(self) -> None:
        self._pipeline.forked()


def born(token: str) -> int:
    """When a token was first taken, on the server's clock."""
    return int(token[:16], 16)


def microseconds(moment: str) -> str:
    return f"CAST(extract(epoch FROM {moment}) * 1000000 AS BIGINT)"
