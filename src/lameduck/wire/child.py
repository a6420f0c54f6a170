"""A server that runs as a child process and speaks on its standard streams."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress
from typing import cast

from lameduck.wire import streams
from lameduck.wire.frames import Frame, Lines
from lameduck.wire.process_tree import ProcessTree
from lameduck.wire.upstream import Command, Listener, ServerError, Upstream

# Clients give the proxy about two seconds to exit, and it has to be gone by then.
_GRACE = 0.8


class Child(Upstream, asyncio.SubprocessProtocol):
    def __init__(self, command: Command, listener: Listener) -> None:
        super().__init__(listener)
        self._command = command
        self._lines = Lines()
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()
        self._stopping = asyncio.Event()
        self._life: asyncio.Task[None] | None = None

    async def open(self) -> None:
        program, *arguments = self._command.argv
        env = {**os.environ, **(self._command.env or {})}
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                # Windows finds `npx.cmd` for `npx` only this way.
                (os.name == "nt" and shutil.which(program, path=env.get("PATH"))) or program,
                *arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None,
                env=env,
                cwd=self._command.cwd,
                start_new_session=True,
            )
        except OSError as error:
            joined = " " in program and not arguments and isinstance(error, FileNotFoundError)
            advice = ". If that is several words, pass each as an argument." if joined else ""
            raise ServerError(f"cannot start {program!r}: {error.strerror}{advice}") from error
        self._stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        self._stdout = cast(asyncio.ReadTransport, process.get_pipe_transport(1))
        if not self._stdout.is_closing():
            self._stdout.set_protocol(_Output(self, self._stdout.get_protocol()))
        self._life = asyncio.create_task(self._live(process, ProcessTree(process.get_pid())))

    def send(self, frame: Frame) -> None:
        if self._stopping.is_set():
            self._return(frame)
        else:
            streams.write_line(self._stdin, frame.data)

    def throttle(self, paused: bool) -> None:
        if self._life and not self._stopping.is_set():
            (self._stdout.pause_reading if paused else self._stdout.resume_reading)()

    async def close(self) -> None:
        self._stopping.set()
        if self._life:
            await asyncio.shield(self._life)
        self._end("the server was not started")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(data) == streams.USUAL:
            streams.widen(self._stdout.get_extra_info("pipe"))
        for line in self._lines.feed(data):
            self._arrived(line)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.pipe_data_received(fd, b"\n")
            self._drained.set()
        self._stopping.set()

    def process_exited(self) -> None:
        self._exited.set()
        self._stopping.set()

    async def _live(self, process: asyncio.SubprocessTransport, tree: ProcessTree) -> None:
        """Whatever ends the server, end all that it started and read what it last wrote."""
        try:
            await self._stopping.wait()
            self._stdout.resume_reading()
            self._stdin.close()
            await _briefly(self._exited)
            tree.terminate()
            await _briefly(self._exited)
            await _briefly(self._drained)
        finally:
            tree.kill()
        await _briefly(self._exited)
        process.close()
        code = process.get_returncode() or 0
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        self._end(f"the server {self._command.argv[0]!r} {how}")


class _Output(asyncio.Protocol):
    """Reads the server's output at once, where asyncio would wait for the loop's next turn."""

    def __init__(self, child: Child, original: asyncio.BaseProtocol) -> None:
        self._child, self._original = child, original

    def data_received(self, data: bytes) -> None:
        self._child.pipe_data_received(1, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._original.connection_lost(exc)


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE):
            await event.wait()
