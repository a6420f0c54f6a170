"""A lease: a provider's promise to honour a number of calls until a time."""

from collections.abc import Awaitable, Iterable
from typing import Protocol

from msgspec import Struct
from msgspec.structs import force_setattr

from lameduck.core import checks
from lameduck.core.times import MINUTE, span

LONGEST = 15 * MINUTE
"""The longest that a lease lasts, and so the longest that an operator's change waits."""
NOT_OFFERED = "LEASE_NOT_OFFERED"
"""The code of a refusal that says nothing against the work, which then goes on without a lease."""


class Lease(Struct, frozen=True):
    """What a provider promised. ``seconds`` count from the request, so no two clocks must agree."""

    id: str
    calls: dict[str, int]
    seconds: float

    def __post_init__(self) -> None:
        checks.name(self.id, "a lease's id")
        force_setattr(self, "calls", checks.calls(self.calls, "a lease's calls"))
        span(self.seconds, "a lease's seconds")


class Lessor(Protocol):
    """How to reach a provider that offers leases. Its methods may be async in an async run."""

    def lease(
        self, calls: dict[str, int], seconds: float, renews: str | None
    ) -> Lease | Awaitable[Lease | None] | None:
        """The lease, or None if it offers none. Raises `Refused` if it cannot honour one."""

    def release(self, lease: str) -> object: ...


class HeldLease(Struct):
    """What is left of a lease that a group holds."""

    id: str | None
    """None if the provider was asked and offers none."""
    calls: dict[str, int]
    until: int
    asked: frozenset[str] = frozenset()
    """A capability here and not in ``calls`` is one that the provider does not promise."""

    def covers(self, capability: str, now: int) -> bool:
        return now < self.until and capability in self.calls


def length(needed: int, now: int, ends: Iterable[int]) -> int:
    """Twice what the work needs, where that lies before every end that is already known."""
    return min(2 * needed, LONGEST, *(end - now for end in ends))
