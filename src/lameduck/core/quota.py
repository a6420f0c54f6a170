"""Quota is a number: what is available now, and when more comes."""

from typing import NamedTuple

from msgspec.structs import replace

from lameduck.core.evidence import LONGEST_BACK_OFF, MOST_SKEW, Evidence, Usage
from lameduck.core.times import SECOND, micros

_SLOTS = 20
"""Calls are remembered in this many slots a window, so a quota's state has a fixed size."""
_PLENTY = 2**62


class Supply(NamedTuple):
    available: int
    refills: list[tuple[int, int]]
    """(time, calls) over one period, after which the pattern repeats."""
    period: int


class Waits(NamedTuple):
    waiting: int
    longest_wait: int
    retry: int
    """When to try again: once all the calls are available, else at the next refill."""


def supply(evidence: Evidence, now: int, promised: int = 0) -> Supply | None:
    """What a standing allows beyond the calls ``promised``, or None if it sets no quota now."""
    standing = evidence.standing
    if not standing.rationed or evidence.misdated(now) or evidence.due_for_a_test(now):
        return None
    if promised:
        evidence = replace(evidence, usage=spend(evidence, now, promised))
    seen, per, reset = _window(evidence, now)
    if standing.observed and now >= max(seen + LONGEST_BACK_OFF, reset or 0):
        return None
    if standing.remaining is not None and (reset is None or now < reset):
        available = max(standing.remaining - sum(calls for _, calls in evidence.usage), 0)
        refill = _PLENTY if standing.limit is None else standing.limit
        if reset is None or not refill:
            return Supply(available, [], 0)
        return Supply(available, [(reset, refill)], per or max(reset - seen, 1))
    if standing.limit is None or per is None:
        return None
    # The window slides, which keeps to the limit wherever the service starts its own.
    available, refills = standing.limit, []
    for last, calls in reversed(_recent(evidence.usage, per, reset, now)):
        if counted := min(calls, available):
            available -= counted
            refills.append((last + per, counted))
    refills.reverse()
    if available:
        refills.append((now + per, available))
    return Supply(available, refills, per)


def plan(supply: Supply, calls: int, now: int) -> Waits | None:
    """The waits that ``calls`` take when made as fast as allowed; None if they are never made."""
    short = calls - supply.available
    if short <= 0:
        return Waits(0, 0, now)
    if not supply.refills:
        return None
    periods, last = divmod(short - 1, sum(count for _, count in supply.refills))
    times = [at for at, _ in supply.refills]
    reached = 0
    while last >= supply.refills[reached][1]:
        last -= supply.refills[reached][1]
        reached += 1
    end = times[reached] + periods * supply.period
    stops = [*times, times[0] + supply.period] if periods else times[: reached + 1]
    longest = max(later - earlier for earlier, later in zip([now, *stops], stops, strict=False))
    return Waits(end - now, longest, times[0] if periods else end)


def spend(evidence: Evidence, now: int, calls: int = 1) -> Usage:
    """The usage after ``calls`` more."""
    _, per, reset = _window(evidence, now)
    if per is None or (evidence.standing.remaining is not None and (reset is None or now < reset)):
        return ((now, calls + sum(count for _, count in evidence.usage)),)
    usage = _recent(evidence.usage, per, reset, now)
    slot = max(per // _SLOTS, 1)
    if usage and usage[-1][0] // slot >= now // slot:
        return (*usage[:-1], (max(now, usage[-1][0]), usage[-1][1] + calls))
    return (*usage, (now, calls))


def _window(evidence: Evidence, now: int) -> tuple[int, int | None, int | None]:
    """When the quota was seen, the length of its window, and when the count seen is void."""
    standing = evidence.standing
    seen = micros(standing.observed_at) if standing.observed_at else now
    per = None if standing.per is None else max(round(standing.per * SECOND), 1)
    if standing.remaining is None:
        return seen, per, None
    if standing.resets_at:
        return seen, per, micros(standing.resets_at)
    return seen, per, None if per is None else seen + per


def _recent(usage: Usage, per: int, reset: int | None, now: int) -> Usage:
    first, last = max(now - per + 1, reset or 0), now + max(per, MOST_SKEW)
    return tuple(slot for slot in usage if first <= slot[0] <= last)
