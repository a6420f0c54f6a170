"""Pipes, and this process's standard streams as the client's end of the proxy."""

import asyncio
import os
import stat
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

USUAL = 2**16
WIDE = 2**18
"""Bytes that a widened pipe holds. Linux allows one user about 250 of these."""


def write_line(pipe: asyncio.WriteTransport, data: bytes) -> None:
    if len(data) < USUAL:
        pipe.write(data + b"\n")
    else:
        widen(pipe.get_extra_info("pipe"))
        pipe.write(data)
        pipe.write(b"\n")


def widen(pipe: int | IO[bytes]) -> None:
    """A large frame wakes both ends once for each pipeful."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError, ValueError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, WIDE)


class Streams(asyncio.BaseProtocol):
    """Pipes are served on the event loop. Files, terminals and Windows need threads."""

    def __init__(self, throttle: Callable[[bool], None]) -> None:
        self.closed = asyncio.Event()
        self._throttle = throttle
        self._loop = asyncio.get_running_loop()
        self._pipe: asyncio.WriteTransport | None = None
        self._most = USUAL
        self._writer = ThreadPoolExecutor(1)
        self._flushed = asyncio.Event()
        # From here on, a stray print cannot reach the client.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    async def open(self, feed: Callable[[bytes], None]) -> None:
        self._feed = feed
        if _is_pipe(self._out.fileno()) and not os.path.sameopenfile(self._out.fileno(), 2):
            self._pipe, _ = await self._loop.connect_write_pipe(lambda: self, self._out)
        if _is_pipe(0):
            self._loop.add_reader(0, lambda: self._fed(self._read()))
        else:
            threading.Thread(target=self._pump, daemon=True).start()

    def write(self, data: bytes) -> None:
        if self._pipe is None:
            self._writer.submit(self._write_through, data + b"\n")
        elif not self._pipe.is_closing():
            write_line(self._pipe, data)

    async def flush(self) -> None:
        if self._pipe is None:
            await asyncio.wrap_future(self._writer.submit(self._out.flush))
        else:
            self._pipe.close()
            await self._flushed.wait()

    def pause_writing(self) -> None:
        self._throttle(True)

    def resume_writing(self) -> None:
        self._throttle(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._throttle(False)
        self._flushed.set()
        self.closed.set()

    def _fed(self, chunk: bytes) -> None:
        self._feed(chunk or b"\n")
        if not chunk:
            if _is_pipe(0):
                self._loop.remove_reader(0)
            self.closed.set()

    def _pump(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while chunk := self._read():
                self._loop.call_soon_threadsafe(self._fed, chunk)
            self._loop.call_soon_threadsafe(self._fed, b"")

    def _read(self) -> bytes:
        try:
            chunk = os.read(0, self._most)
        except OSError:
            return b""
        if len(chunk) == USUAL:
            self._most = WIDE
            widen(0)
            # Once it has freed a block this large, glibc keeps smaller ones for the next frame.
            bytes(2**23)
        return chunk

    def _write_through(self, data: bytes) -> None:
        self._out.write(data)
        self._out.flush()


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return os.name != "nt" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
