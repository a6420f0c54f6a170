"""Refusals in a row. No table knows every vendor, so what is repeated is believed.

A call belongs to three subjects: itself, its operation (a tool, a route, a model) and its service.
Each has a streak of its own, which a success within that subject ends.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.standing import WRITES_ONLY, Standing
from lameduck.core.times import DAY, SECOND

IN_A_ROW = 3
CALL_HELD_FOR = 30 * SECOND
FORGOTTEN_AFTER = 7 * DAY
MOST_KEPT = 256
"""Of one caller, the latest."""

# These name more than one call, even if it was always the same call that met them.
_OF_THE_ACCOUNT = (Code.CREDENTIAL_EXPIRED, Code.QUOTA_EXHAUSTED, Code.RATE_LIMITED)
_SIGN_IN = re.compile(
    r"(?:^|[\W_])(?:(?:re-?|o)?auth(?:enticate|orize)?|(?:log|sign)[-_]?in|refresh[-_]?token"
    r"|(?:manage|add|connect)[-_]accounts?)(?:$|[\W_])",
    re.IGNORECASE,
)


def signs_in(capability: str) -> bool:
    """Whether its name says that it is how a lost credential is renewed."""
    return bool(_SIGN_IN.search(capability.rpartition("/")[2]))


class Subjects(NamedTuple):
    """What a call may have in common with others."""

    call: str
    """A digest of the exact call."""
    operation: str
    service: str
    """This and the operation are the capabilities under which a loss is recorded."""
    credential: str = ""
    """Tells a caller's credentials apart, where it has several."""
    writes: bool = False
    given: Callable[[], object] | None = None
    """Gives what ``call`` is a digest of, as JSON, unless it is keyed already where it must be."""

    @property
    def keys(self) -> tuple[str, str, str]:
        """The names of its streaks, from the narrowest to the widest."""
        return (
            f"call {self.call}",
            f"operation {self.credential} {self.operation}",
            f"service {self.credential} {self.service}",
        )


class Streak(Struct, frozen=True):
    loss: Code
    reason: str
    """Never the server's prose, which may repeat a secret argument."""
    last: int
    count: int = 1
    only: str | None = None
    """The narrower subject that all of its calls shared, if they did."""
    all_writes: bool = False

    @property
    def until(self) -> int:
        return self.last + CALL_HELD_FOR

    def holds(self, now: int) -> bool:
        """Whether the call that it is about is held back."""
        return self.count >= IN_A_ROW and self.last <= now < self.until

    def tried(self, now: int) -> "Streak":
        """A call's tries count as they go out, so that a burst cannot outrun the count."""
        return replace(self, count=self.count + 1, last=now)


def extend(
    known: Mapping[str, Streak], subjects: Subjects, loss: Standing, now: int, *, alone: bool
) -> dict[str, Streak]:
    """The streaks that a refusal changes. One that is about its call ``alone`` changes one."""
    call, operation, service = subjects.keys
    first = Streak(loss.lost or Code.DENIED, loss.reason or "", now, all_writes=subjects.writes)
    going = {
        key: streak
        for key in subjects.keys
        if (streak := known.get(key))
        and streak.loss == first.loss
        and now - streak.last < FORGOTTEN_AFTER
    }
    changed = {}
    if first.loss != Code.RATE_LIMITED:
        changed[call] = replace(first, count=going[call].count if call in going else 1)
    if not alone:
        changed[operation] = _longer(going.get(operation), replace(first, only=call))
        changed[service] = _longer(going.get(service), replace(first, only=operation))
    return changed


def _longer(old: Streak | None, new: Streak) -> Streak:
    if old is None:
        return new
    same = old.only == new.only
    # Refusals that a narrower loss has explained are one piece of evidence for a wider loss.
    explained = old.only is not None and not same and old.count >= IN_A_ROW
    return replace(
        new,
        count=2 if explained and new.loss not in _OF_THE_ACCOUNT else old.count + 1,
        only=old.only if same else None,
        all_writes=old.all_writes and new.all_writes,
    )


def widest_loss(
    streaks: Mapping[str, Streak], subjects: Subjects, loss: Standing, *, names_operation: bool
) -> tuple[str, Standing] | None:
    """The capability that these streaks show to be lost, if more than one call is."""
    _, operation, service = (streaks.get(key) for key in subjects.keys)
    # However many models or routes are gone, the service that says so is still there.
    ends = loss.lost == Code.TOOL_RETIRED
    if service and service.count >= IN_A_ROW and service.only is None and not ends:
        if service.loss == Code.DENIED and service.all_writes:
            reason = f"{loss.reason or 'refused'}, for several writes in a row; reads go on"
            return subjects.service, replace(loss, source=WRITES_ONLY, reason=reason)
        return subjects.service, loss
    if operation is None or operation.count < IN_A_ROW:
        return None
    wider = operation.only is None or names_operation or operation.loss in _OF_THE_ACCOUNT
    return (subjects.operation, loss) if wider else None
