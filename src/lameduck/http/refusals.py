"""A request that is held back raises what its library would raise for the service's refusal."""

from functools import cache
from typing import Any

from lameduck.errors import Refused


def also(refused: Refused, native: Exception) -> Refused:
    """One error that is both: an `except` clause for either catches it.

    It has the attributes of both, and those of ``refused`` where they clash, as `code` may.
    """
    base: Any = type(native)
    kind = _both(base)
    error = kind.__new__(kind)
    vars(error).update(vars(native), **vars(refused))
    error.args = refused.args
    if isinstance(status := vars(native).get("code"), int):
        vars(error)["code"] = _Status(status, refused.code)
    return error


def body_of(content: object) -> bytes:
    """What an SDK holds of a body, unless that is a stream."""
    if isinstance(content, str):
        return content.encode(errors="replace")
    return content if isinstance(content, bytes) else b""


class _Status(int):
    """A `code` that its SDK's users compare with numbers. It is also equal to Lameduck's."""

    def __new__(cls, status: int, code: str = "") -> "_Status":
        return super().__new__(cls, status)

    def __init__(self, status: int, code: str) -> None:
        self._code = code

    def __eq__(self, other: object) -> bool:
        return other in (int(self), self._code)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


@cache
def _both(native: type[Exception]) -> type[Refused]:
    def reduce(self: Refused) -> object:
        own = ("message", "successor", "retry_at", "result")
        return Refused, self.args, {name: getattr(self, name) for name in own}

    members = {"__module__": "lameduck", "__reduce__": reduce, "__str__": _text}
    # Else a property of the library's would hide these.
    return type("Refused", (Refused, native), {**members, "code": None, "message": None})


def _text(error: Refused) -> str:
    return f"{error.args[0]}: {error.message}"
