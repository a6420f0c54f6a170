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
    return error


@cache
def _both(native: type[Exception]) -> type[Refused]:
    def reduce(self: Refused) -> object:
        own = ("code", "message", "successor", "retry_at", "result")
        return Refused, self.args, {name: getattr(self, name) for name in own}

    return type("Refused", (Refused, native), {"__module__": "lameduck", "__reduce__": reduce})
