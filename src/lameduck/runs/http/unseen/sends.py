"""Notes that a write step sent something, or started a process, past the guarded clients.

No audit event is raised for sending on a connection that is open already, so these are wrapped.
"""

import os
import re
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from lameduck.runs.admission import Unseen
from lameduck.runs.http.unseen import noting, statements

_READS = (b"GET ", b"HEAD ", b"OPTIONS ", b"CONNECT ")
_WRITES = (b"POST ", b"PUT ", b"PATCH ", b"DELETE ")
_ASKS_FOR_A_TOKEN = re.compile(rb"POST \S*?(?:/oauth|/connect|/openid-connect)\S*?[/_]token[ ?]")
_TLS_RECORDS = (b"\x14\x03", b"\x15\x03", b"\x16\x03", b"\x17\x03")
"""What they carry was looked at before it was encrypted."""
_WAKE_UP = b"\0"
"""How a thread rouses an event loop."""
_REDIS_COMMAND = re.compile(rb"\*\d+\r\n\$\d+\r\n(\w+)\r\n")
_REDIS_READS = re.compile(
    rb"(?i)auth|client|hello|ping|select|exists|p?ttl|m?get|hm?get|hgetall|hexists|llen|lrange"
    rb"|[shz]?scan|sismember|smembers|zrange|zscore"
)
_LONGEST_REDIS_READ = 65_536


def watch_sockets() -> None:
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


def watch_streams() -> None:
    """uvloop sends without Python's sockets, so the streams above it are watched."""
    streams = [("asyncio.streams", "StreamWriter", ["write", "writelines"])]
    if "anyio" in sys.modules:
        streams.append(("anyio._backends._asyncio", "SocketStream", ["send"]))
    if "aiohttp" in sys.modules:
        streams.append(("aiohttp.http_writer", "StreamWriter", ["_write", "_writelines"]))
    for module, kind, names in streams:
        owner = getattr(import_module(module), kind, None)
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, _sending(getattr(owner, name)))


def _sending(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def sending(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if (unseen := noting.blank()) and _may_write(unseen, connection, *args, *kwargs.values()):
            orms = (f"{name}." for name in unseen.watched if name in statements.ORMS)
            if not noting.is_inside(*orms):  # Their statements are seen as such.
                noting.note(unseen, "sent data on a connection that is not guarded")
        return send(connection, *args, **kwargs)

    return sending


def _starting(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def starting(*args: Any, **kwargs: Any) -> Any:
        _note_process()
        return start(*args, **kwargs)

    return starting


def _note_process() -> None:
    if unseen := noting.blank():
        noting.note(unseen, "started a process")


def _may_write(unseen: Unseen, connection: object, data: object = None, *_: object) -> bool:
    if getattr(connection, "type", None) == socket.SOCK_DGRAM:  # Names, metrics and logs.
        return False
    if not isinstance(data, bytes | bytearray | memoryview):
        return True
    start = bytes(data[:8])
    if start.startswith(_WRITES):
        asks_for_a_token = _ASKS_FOR_A_TOKEN.match(data)
        unseen.signs_in_on = id(connection) if asks_for_a_token else None
    if unseen.signs_in_on == id(connection):  # Its body may come apart from its headers.
        return False
    if start.startswith(b"*") and len(data) <= _LONGEST_REDIS_READ and _REDIS_COMMAND.match(data):
        return not all(map(_REDIS_READS.fullmatch, _REDIS_COMMAND.findall(bytes(data))))
    return start not in (b"", _WAKE_UP) and not start.startswith((*_READS, *_TLS_RECORDS))
