"""Rules for relayed calls, which have no key: one is known again only by its tool and arguments."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.masks import printable
from lameduck.core.standing import Standing
from lameduck.core.times import DAY

if TYPE_CHECKING:  # Each store loads this file, and few compare contracts.
    from lameduck.core.contracts import Change

KEPT_RECEIPTS = 2000
NEAR = DAY
"""A deadline this close is told to the model."""

_NEVER = datetime.max.replace(tzinfo=UTC)


class Baseline(Struct, frozen=True):
    """The contracts of one tool, by digest, that a run's model may be planning by."""

    served: str | None = None
    began: str | None = None
    """What the run began calling it by. It moves only once the model knows of a change."""
    called: str | None = None
    told: str | None = None
    """The contract that a refusal last explained."""

    @property
    def believed(self) -> list[str]:
        contracts = (self.began, self.called) if self.began else (self.served,)
        return list(dict.fromkeys(filter(None, contracts)))

    def after_call(self, today: str) -> "Baseline":
        """A call that a change did not touch shows nothing of what the next one will assume."""
        if self.began == self.called == today:
            return self
        began = today if self.told == today else self.began or self.served or today
        return replace(self, began=began, called=today)


class Pinned(Struct, frozen=True):
    """A lock file holds a call back, and only a person can free it."""

    changes: "list[Change]"
    advice: str
    locked: Mapping[str, Any] | None = None


def narrowed(standing: Standing, by: Standing) -> Standing:
    """A standing with the loss and the schedule of another, where those come first."""
    if not by.granted:
        standing = replace(standing, granted=False, loss=by.loss, reason=by.reason, retry_at=None)
    if by.cutoff and by.cutoff < (standing.cutoff or _NEVER):
        standing = replace(standing, cutoff=by.cutoff)
    if by.deadline and by.deadline < (standing.deadline or _NEVER):
        loss = None if standing.granted else standing.loss
        standing = replace(standing, deadline=by.deadline, successor=by.successor, loss=loss)
    return standing


@lru_cache(4096)
def capability(server: str, tool: str) -> str:
    """A server may name a tool anything, but no name may stand for other tools."""
    name = printable(tool).replace("*", "%2A")
    if len(name.encode()) > 256:
        name = f"{name[:48]}~{sha256(name.encode()).hexdigest()[:16]}"
    return f"{server}/{name}"
