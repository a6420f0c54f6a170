"""What a provider tells its callers of an ordinary route's or tool's standing."""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from lameduck.core.drafts import brownouts
from lameduck.core.evidence import Evidence
from lameduck.core.standing import Source, Standing
from lameduck.core.times import micros, show_time

_NOTICE = re.compile(
    r"(?:Unavailable: access to it is revoked\."
    r"|Deprecated(?:: it will be removed at|, and retired since) [\dT:-]{19}Z\."
    r"(?: New callers are refused from [\dT:-]{19}Z\.)?(?: Brownouts: [\dTZ:/, -]+\.)?"
    r"(?: Use [\w.@/-]{1,128} instead\.)?)(?:\n\n|$)"
)


def first_to_end(known: Sequence[Evidence]) -> Evidence | None:
    dated = [(one.standing.deadline, one) for one in known if one.standing.deadline]
    return min(dated, key=lambda pair: pair[0])[1] if dated else None


def standing_of(known: Sequence[Evidence]) -> Standing:
    """What a caller should plan by.

    It has no cutoff, by which an agent would turn away new runs of a caller who is still served.
    """
    told = Standing(source=Source.PROVIDER.value)
    if ending := first_to_end(known):
        end = ending.standing
        outages = sorted({one for evidence in known for one in evidence.standing.brownouts})
        told = replace(
            told,
            deprecated=True,
            deadline=end.deadline,
            loss=end.loss,
            successor=end.successor,
            brownouts=tuple(outages),
        )
    for lost in (one.standing for one in known if not one.standing.granted):
        return replace(told, granted=False, loss=lost.loss, reason=lost.reason)
    return told


def notice(known: Sequence[Evidence], now: int) -> str | None:
    """For a description. It names no time span, so that it changes only when the standing does."""
    told, ending = standing_of(known), first_to_end(known)
    if not told.granted:
        return "Unavailable: access to it is revoked."
    if ending is None or told.deadline is None:
        return None
    if now >= micros(told.deadline):
        words = [f"Deprecated, and retired since {show_time(told.deadline)}."]
    else:
        words = [f"Deprecated: it will be removed at {show_time(told.deadline)}."]
        words += _before_the_end(ending.standing.cutoff, told)
    if told.successor:
        words.append(f"Use {told.successor} instead.")
    return " ".join(words)


def without_notice(description: str) -> str:
    """A notice is no change of the tool's contract. Only these exact words pass as one."""
    found = _NOTICE.match(description)
    return description[found.end() :] if found else description


def _before_the_end(cutoff: datetime | None, told: Standing) -> list[str]:
    words = []
    if cutoff and cutoff != told.deadline:
        words.append(f"New callers are refused from {show_time(cutoff)}.")
    if told.brownouts:
        words.append(f"Brownouts: {brownouts.listed(told.brownouts)}.")
    return words
