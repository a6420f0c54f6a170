"""Finds the error that a stream of server-sent events ends in, as the stream goes by."""

import re
from typing import NamedTuple

_LONGEST_EVENT = 64 * 1024
_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)
_ERROR = re.compile(
    rb'^(?:event: ?(?:error|response\.failed)\r?$|data: ?\{\s?"(?:error": ?[{"]|type": ?"error"))',
    re.MULTILINE,
)
_PREAMBLE = re.compile(rb"^event: ?(?:ping|message_start)\r?$", re.MULTILINE)


class ErrorEvent(NamedTuple):
    data: bytes
    first: bool
    """Nothing was produced before it."""


class EventWatch:
    def __init__(self) -> None:
        self._unfinished = b""
        self._produced = False

    def feed(self, chunk: bytes) -> ErrorEvent | None:
        text = self._unfinished + chunk
        if self._produced and b"error" not in text:
            self._unfinished = text[-64:].rpartition(b"\n\n")[2]  # An error is marked at its start.
            return None
        *events, rest = _END.split(text) if b"\n" in chunk else [text]
        self._unfinished = rest if len(rest) <= _LONGEST_EVENT else b""
        self._produced = self._produced or len(rest) > _LONGEST_EVENT
        for event in events:
            if _ERROR.search(event):
                return ErrorEvent(b"\n".join(_DATA.findall(event)), first=not self._produced)
            if _DATA.search(event) and not _PREAMBLE.search(event):
                self._produced = True
        return None
