"""JSON-RPC frames: cutting a stream into them, reading them and writing them."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import msgspec

from lameduck.core import large_json
from lameduck.core.mcp.answers import Json

if TYPE_CHECKING:
    from lameduck.core.responses import Reading

RequestId = str | int | float

MAX_FRAME = 128 * 2**20
TOO_LARGE = f"is larger than the limit of {MAX_FRAME // 2**20} MiB"
NEEDS_ID = "A tool call needs an id that is a string or a number."

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

_EDGE = 256
_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[\w .:/-]*")\s*'
_PLAIN = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:" + _PLAIN + rb",\s*)*" + _ID + rb"[,}]")
_ID_LAST = re.compile(rb'"jsonrpc"\s*:\s*"2.0"\s*,\s*' + _ID + rb"\}\s*$")


class Unreadable(NamedTuple):
    """A frame that cannot be relayed, with enough of it to tell who is waiting for it."""

    problem: str
    head: bytes
    tail: bytes

    @property
    def id(self) -> RequestId | None:
        """SDKs write the id either before or after the payload, so one of the ends holds it."""
        found = _ID_FIRST.match(self.head)
        if not found and self.head.startswith(b"{"):
            found = _ID_LAST.search(self.tail)
        request_id: RequestId | None = decode(found[1]) if found else None
        return request_id if is_id(request_id) else None


class Frame(NamedTuple):
    """One message, and the bytes that it came as, which are what is passed on.

    `reading` is what the HTTP response around it said, if there was one.
    """

    message: Json
    data: bytes
    reading: "Reading | None" = None

    @classmethod
    def of(cls, message: Json) -> "Frame":
        return cls(message, encode(message))


class Lines:
    """Cuts a byte stream at newlines, holding no more than one frame's worth of it."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> Iterator[bytes | Unreadable]:
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            self._keep(chunk[start:end])
            start = end + 1
            line, size = b"".join(self._parts), self._size
            self._parts, self._size = [], 0
            if size > MAX_FRAME:
                yield _unreadable(TOO_LARGE, line)
            elif line and not line.isspace():
                yield line
        if start < len(chunk):
            self._keep(chunk[start:])

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > MAX_FRAME:
            kept = b"".join(self._parts)
            self._parts = [kept[:_EDGE], kept[_EDGE:][-_EDGE:]]


def decode(data: bytes) -> Any:
    """The JSON value in `data`, or `Unreadable`."""
    try:
        try:
            return (large_json if len(data) > large_json.LARGE else msgspec.json).decode(data)
        except ValueError:
            # Peers read more than msgspec does, such as the lone surrogate that JavaScript
            # leaves when it cuts a string. What they would act on has to be judged.
            return json.loads(data.decode("utf-8-sig", "replace"))
    except RecursionError:
        return _unreadable("is nested too deeply", data)
    except ValueError as error:
        return _unreadable(f"is not JSON ({error})", data)


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def read(data: bytes | Unreadable) -> Frame | list[Frame] | Unreadable:
    """A frame, or a batch of them."""
    if isinstance(data, Unreadable):
        return data
    value = decode(data)
    if isinstance(value, Unreadable):
        return value
    if isinstance(value, dict):
        return Frame(value, data)
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        return [Frame.of(each) for each in value]
    return _unreadable("is not a JSON-RPC message", data)


def array(batch: list[Frame]) -> bytes:
    return b"[" + b",".join(frame.data for frame in batch) + b"]"


def one_line(data: bytes) -> bytes:
    """In JSON a line break can only be layout, which a stream of lines cannot carry."""
    return data.replace(b"\n", b" ").replace(b"\r", b" ")


def is_id(value: object) -> TypeGuard[RequestId]:
    return type(value) in (str, int, float)


def request(request_id: RequestId, method: str, params: Json) -> Frame:
    return Frame.of({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def notification(method: str, params: Json | None = None) -> Frame:
    return Frame.of({"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})})


def result(request_id: RequestId, value: Json) -> Frame:
    return Frame.of({"jsonrpc": "2.0", "id": request_id, "result": value})


def error(request_id: RequestId | None, code: int, text: str) -> Frame:
    return Frame.of({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}})


def _unreadable(problem: str, data: bytes) -> Unreadable:
    return Unreadable(problem, data[:_EDGE], data[-_EDGE:])
