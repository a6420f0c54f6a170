"""Notes that a write step sent something, or started a process, past the guarded clients.

Python's audit events would not do: none is raised for sending on a connection that is open already,
and a hook slows every `id()` and `import` of the process for good.
"""

import os
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from traceback import walk_stack
from typing import Any

from lameduck.runs.admission import Admitted
from lameduck.runs.http.unseen import threads

_READS = (b"GET ", b"HEAD ", b"OPTIONS ", b"CONNECT ")
_TLS_RECORDS = (b"\x14\x03", b"\x15\x03", b"\x16\x03", b"\x17\x03")
"""What they carry was looked at before it was encrypted."""
_WAKE_UP = b"\0"
"""How a thread rouses an event loop."""
_HARMLESS = (
    # Logs and traces.
    "logging.",
    "opentelemetry.exporter.",
    "sentry_sdk.transport.",
    # Finding out about the machine, as SDKs do for their User-Agent.
    "ctypes.util.",
    "distro.",
    "platform.",
    "uuid.",
    # Getting a token.
    "azure.identity.",
    "botocore.credentials.",
    "google.auth._cloud_sdk.",
    "google.oauth2.",
    "msal.",
)
_installing = threading.Lock()
_installed = False


class GuardedSend:
    """Open while a guarded request is under way. What is sent meanwhile is that request."""

    def __init__(self) -> None:
        self.is_open = True
        _under_way.set(self)


_under_way: ContextVar[GuardedSend | None] = ContextVar("lameduck.under_way", default=None)


def watch(call: Admitted) -> None:
    """Before a write step's function starts, as its effect may precede its first request."""
    global _installed
    if not _installed:
        with _installing:
            if not _installed:
                _install()
            _installed = True
    call.unseen = ""


def _install() -> None:
    threads.follow_steps()
    for owner, names in (
        (socket.socket, ("send", "sendall", "sendmsg")),
        (ssl.SSLSocket, ("send", "write")),
        (ssl.SSLObject, ("write",)),
    ):
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, _sending(getattr(owner, name)))
    for holder, name in ((subprocess.Popen, "__init__"), (os, "system")):
        setattr(holder, name, _starting(getattr(holder, name)))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_note_process)


def _sending(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def sending(connection: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := _unguarded_step()) and _may_write(connection, data):
            _note(call, "sent data on a connection that is not guarded")
        return send(connection, data, *args, **kwargs)

    return sending


def _starting(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def starting(*args: Any, **kwargs: Any) -> Any:
        _note_process()
        return start(*args, **kwargs)

    return starting


def _note_process() -> None:
    if call := _unguarded_step():
        _note(call, "started a process")


def _unguarded_step() -> Admitted | None:
    """The step to note an effect for. One effect is enough."""
    call = threads.write_step()
    if call is None or call.unseen:
        return None
    under_way = _under_way.get()
    return None if under_way and under_way.is_open else call


def _may_write(connection: object, data: object) -> bool:
    if getattr(connection, "type", None) == socket.SOCK_DGRAM:  # Names, metrics and logs.
        return False
    if not isinstance(data, bytes | bytearray | memoryview):
        return True
    start = bytes(data[:8])
    return start not in (b"", _WAKE_UP) and not start.startswith((*_READS, *_TLS_RECORDS))


def _note(call: Admitted, effect: str) -> None:
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    if not any(f"{module}.".startswith(_HARMLESS) for module in modules):
        call.unseen = effect
