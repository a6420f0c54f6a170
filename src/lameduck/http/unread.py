"""Refusals that reach a tool as a response, and whether it ever looked into that."""

from functools import cache
from typing import Any

from lameduck.errors import Refused
from lameduck.runs.http.request import GuardedRequest


def watch(response: Any, exchange: GuardedRequest, *, own_reads: int = 0) -> None:
    """For a response whose `json()` and `text` go through `content`, as those of httpx do.

    ``own_reads`` is how often its library reads that before it hands the response over.
    """
    if refusal := exchange.unraised:
        response.__class__, response._reads = _counting(response.__class__), 0
        refusal.was_read = lambda: bool(response._reads > own_reads)


def stand_in(refused: Refused, exchange: GuardedRequest, *, own_reads: int = 0) -> Any:
    """The response to return in place of raising ``refused``, or None if it is to be raised."""
    response = getattr(refused, "response", None)
    if exchange.unraised is None or response is None:
        return None

    def raise_for_status() -> None:
        raise refused

    response.raise_for_status, exchange.unraised.proof = raise_for_status, response.headers
    watch(response, exchange, own_reads=own_reads)
    return response


@cache
def _counting(base: Any) -> type:
    def content(self: Any) -> Any:
        self._reads += 1
        return base.content.fget(self)

    def reduce(self: Any, protocol: int) -> object:
        return object.__new__, (base,), self.__getstate__()

    members = {"__module__": base.__module__, "__reduce_ex__": reduce}
    return type(base.__name__, (base,), {**members, "content": property(content)})
