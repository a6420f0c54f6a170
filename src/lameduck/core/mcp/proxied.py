"""Rules for relayed calls, which have no key: one is known again only by its tool and arguments."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.masks import printable
from lameduck.core.standing import Standing
from lameduck.core.times import DAY, HOUR, SECOND

DENIED_TRIES = 3
DENIED_FOR = 30 * SECOND
DENIAL_FORGOTTEN = HOUR
KEPT_DENIALS = 1000
"""Of one caller, those tried last."""
LONG_STREAK = 5
KEPT_RECEIPTS = 2000
NEAR = DAY
"""A deadline this close is told to the model."""

_NEVER = datetime.max.replace(tzinfo=UTC)
_DENIAL = re.compile(
    r"(?:permission|access)(?: is| was)?[ _]?denied|\bforbidden\b|unauthori[sz]ed"
    r"|\bE(?:ACCES|PERM)\b|not (?:authori[sz]ed|permitted|allowed to|accessible by)|bad credentials"
    r"|(?:insufficient|missing)[ _](?:required )?(?:scope|permission|privilege|quota)"
    r"|(?:not|n't) have (?:\w+ ){0,2}(?:permission|access)|outside (?:the |of the )?allowed"
    r"|(?:invalid|expired|revoked)[ _](?:\w+ )?(?:token|api.key|credential|grant|auth\b)"
    r"|(?:token|api.key|credentials?|access|permission)(?: has| is| was| been)*[ _]"
    r"(?:expired|revoked)|authentication (?:failed|required)|quota (?:is )?(?:exceeded|exhausted)"
    r"|exceeded your (?:current )?quota",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"rate.?limit|too many requests|try again|retry (?:in|after)|temporar|per.?(?:minute|second)",
    re.IGNORECASE,
)


def denial_in(error: str) -> str | None:
    """The words by which an error says that trying the same again will not help."""
    head = error[:2000]
    found = _DENIAL.search(head)
    return found[0][:100] if found and not _PASSING.search(head) else None


class Denial(Struct, frozen=True):
    """One call that was denied. Tries count as they go out, so a burst cannot outrun the count."""

    tries: int
    until: int
    phrase: str
    """Never the whole error, which may repeat a secret argument."""

    def holds(self, now: int) -> bool:
        return self.tries >= DENIED_TRIES and now < self.until

    def tried(self, now: int) -> "Denial":
        tries = 1 if now > self.until + DENIAL_FORGOTTEN else self.tries + 1
        return Denial(tries, now + DENIED_FOR, self.phrase)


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
