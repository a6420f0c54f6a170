"""Shows whether a tool ever looked into a response that hides a refusal."""

from functools import cache
from typing import Any

from lameduck.runs.http.request import GuardedRequest


def watch(response: Any, exchange: GuardedRequest, *, own_reads: int = 0) -> None:
    """For a response whose `json()` and `text` go through `content`, as those of httpx do.

    ``own_reads`` is how often its library reads that before it hands the response over.
    """
    if refusal := exchange.refused_inside_success:
        response.__class__, response._reads = _counting(response.__class__), 0
        refusal.was_read = lambda: bool(response._reads > own_reads)


@cache
def _counting(base: Any) -> type:
    def content(self: Any) -> Any:
        self._reads += 1
        return base.content.fget(self)

    def reduce(self: Any, protocol: int) -> object:
        return object.__new__, (base,), self.__getstate__()

    members = {"__module__": base.__module__, "__reduce_ex__": reduce}
    return type(base.__name__, (base,), {**members, "content": property(content)})
