"""What an operator is told about a contract."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from lameduck.core.drafts.terms import Phase
from lameduck.core.standing import Brownout


class Counts(Struct, frozen=True, kw_only=True):
    open: int
    """Drafts that can still be finished, with those in review and those being completed."""
    completed: int
    expired: int
    """Unfinished drafts past the deadline, or of a contract that was closed as unsafe."""
    exported: int
    migrated: int
    review_required: int
    unknown: int
    opened: int
    """All that there have been, with those migrated here, less those erased unfinished."""
    resumed: int
    """Requests that read, changed or confirmed a draft."""
    rejected: int
    """Requests for new work that were refused."""
    late: int
    """Requests for a draft that came after the deadline, or after the closure."""


class ContractStatus(Struct, frozen=True, kw_only=True):
    name: str
    state: Phase
    listed: bool
    cutoff: datetime | None
    deadline: datetime | None
    successor: str | None
    remedy: str | None
    reason: str | None
    keeps_drafts: bool
    """False for the gate alone, whose counts know only of the drafts that went through it."""
    counts: Counts


class Window(Struct, frozen=True, kw_only=True):
    """A retirement, as it was set or as it would be."""

    name: str
    state: Phase
    cutoff: datetime
    deadline: datetime
    successor: str | None
    remedy: str | None
    open_drafts: int
    promised_until: datetime | None
    """The end of the last promise that was made to an open draft."""
    proposed_deadline: datetime
    breaks_promise: bool
    previous_deadline: datetime | None
    brownouts: tuple[Brownout, ...] = ()


class Reconciliation(Struct, frozen=True, kw_only=True):
    """Whether a contract's handler can be deleted. It is true only if that is safe."""

    name: str
    safe: bool
    state: Phase
    open: int | None
    """None where the drafts cannot be seen."""
    expired: int | None
    unknown: tuple[str, ...]
    """Drafts whose completion is waiting for `lameduck resolve`."""
    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.safe


class Migration(Struct, kw_only=True):
    name: str
    to: str
    migrated: int = 0
    review_required: int = 0
    """Those of the migrated drafts that wait for their owners."""
    skipped: int = 0
    """Drafts whose completion is under way or unknown."""


class Erasure(Struct, frozen=True, kw_only=True):
    drafts: int = 0
    unknown: tuple[str, ...] = ()
    """Those of the drafts whose completion was unknown. The service behind it may hold them."""
    receipts: int = 0
    """Receipts that named the owner, and are now blank."""


class Event(Struct, frozen=True):
    """One entry of a contract's history."""

    at: datetime
    part: str
    """``handler``, ``discovery``, ``gate`` or ``drafts``."""
    what: str
    facts: dict[str, Any]


class Revision(Struct, frozen=True):
    digest: str
    registered: datetime
    schema: dict[str, Any]


class Point(Struct, frozen=True):
    """What happened from ``start`` until ``end``, and how many drafts were then unfinished."""

    start: datetime
    end: datetime
    unfinished: int
    opened: int
    completed: int
    migrated: int
    resumed: int
    rejected: int
