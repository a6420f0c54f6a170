"""What is known of one capability for one caller."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from lameduck.core import checks
from lameduck.core.codes import LOSSES, Code
from lameduck.core.masks import scrubbed
from lameduck.core.times import SECOND, micros, span

EVERY = "*"
"""As a caller, every caller. As a capability or its last part (``git/*``), every capability."""


class Source(StrEnum):
    """How a standing was learned. A source may add a detail after a colon: ``notice:idp``."""

    PROBE = "probe"
    ANSWER = "answer"
    PROVIDER = "provider"
    OPERATOR = "operator"
    NOTICE = "notice"
    LIMIT = "limit"


WRITES_ONLY = f"{Source.ANSWER}:writes"
"""The source of a denial that only writes have met, as with a read-only token. Reads go on."""

LISTING = f"{Source.PROBE}:listing"
"""The source of what a server's list of tools shows."""

_OBSERVED = (Source.PROBE, Source.ANSWER, Source.PROVIDER)
_TIMES = ("resets_at", "cutoff", "deadline", "credential_expires", "retry_at", "observed_at")


class Brownout(Struct, frozen=True, order=True):
    """An outage that is planned ahead of a deadline."""

    start: datetime
    end: datetime

    def __post_init__(self) -> None:
        if micros(self.start, "start") >= micros(self.end, "end"):
            raise ValueError("A brownout must end after it starts")


class Standing(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """What one source knows of one capability. Leave out whatever it does not know."""

    granted: bool = True
    loss: Code | None = None
    """How it was lost if not granted (DENIED by default), else how it will be at the deadline."""
    reason: str | None = None
    retry_at: datetime | None = None
    contract: str | None = None

    remaining: int | None = None
    limit: int | None = None
    per: float | None = None
    """The seconds in which ``limit`` calls are allowed."""
    resets_at: datetime | None = None
    pool: str | None = None
    """A server's tools that name the same pool draw on one quota."""
    cut_from: int | None = None
    """The quota before it fell."""

    deprecated: bool = False
    """It will end, on a date that may be unknown."""
    withdrawing: bool = False
    """It is being withdrawn now, so no work fits."""
    cutoff: datetime | None = None
    deadline: datetime | None = None
    successor: str | None = None
    brownouts: tuple[Brownout, ...] = ()
    credential_expires: datetime | None = None
    """When a credential that does not renew expires. Leave it out for one that renews."""

    source: str = "probe"
    observed_at: datetime | None = None

    def __post_init__(self) -> None:
        for field in ("granted", "deprecated", "withdrawing"):
            checks.flag(getattr(self, field), field)
        for field in ("remaining", "limit", "cut_from"):
            if (number := getattr(self, field)) is not None:
                force_setattr(self, field, checks.count(number, field))
        for field in _TIMES:
            if (when := getattr(self, field)) is not None:
                micros(when, field)
        if self.per is not None:
            force_setattr(self, "per", span(self.per, "per", zero=False) / SECOND)
        if self.loss is not None:
            if self.loss not in LOSSES:
                raise ValueError(f"{self.loss!r} is not a loss. Use one of {', '.join(LOSSES)}.")
            force_setattr(self, "loss", Code(self.loss))
        for field in ("reason", "successor", "pool"):
            if (text := getattr(self, field)) is not None:
                force_setattr(self, field, scrubbed(text))

    @property
    def kind(self) -> str:
        """The source without its detail."""
        return self.source.partition(":")[0]

    @property
    def observed(self) -> bool:
        """It was seen, not imposed: it is evidence, and a call that works can overturn it."""
        return self.source.startswith(_OBSERVED)

    @property
    def lost(self) -> Code | None:
        return None if self.granted else self.loss or Code.DENIED

    @property
    def rationed(self) -> bool:
        return self.remaining is not None or (self.limit is not None and self.per is not None)

    @property
    def limits(self) -> bool:
        return self.ending or self.rationed or not self.granted or bool(self.brownouts)

    @property
    def ending(self) -> bool:
        return bool(
            self.deadline
            or self.cutoff
            or self.credential_expires
            or self.deprecated
            or self.withdrawing
        )
