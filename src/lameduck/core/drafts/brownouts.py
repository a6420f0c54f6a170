"""Scheduling the short outages that show callers, before a deadline, what they still depend on."""

from collections.abc import Sequence
from datetime import datetime

from lameduck.core.standing import Brownout
from lameduck.core.times import MINUTE, SECOND, Span, micros, moment, show_time, span

Brownouts = bool | Sequence[tuple[datetime, Span]]
"""Each one's start and length, or True for the usual three."""

MOST = 50
"""They are all announced, in one header."""
_USUAL = ((0.5, 5 * MINUTE), (0.75, 15 * MINUTE), (0.9, 45 * MINUTE))
"""How far into the time that is left each begins, and how long it lasts."""


def schedule(
    asked: Brownouts | None, held: Sequence[Brownout], deadline: int, now: int
) -> tuple[Brownout, ...]:
    """With None, those that are ``held`` stay, as far as they end by the deadline."""
    if asked is None:
        return tuple(one for one in held if micros(one.end) <= deadline)
    if isinstance(asked, bool):
        return _usual(deadline, now) if asked else ()
    if isinstance(asked, str) or not isinstance(asked, Sequence):
        raise TypeError(f"brownouts must be True or a list of (start, length), not {asked!r:.80}")
    if len(asked) > MOST:
        raise ValueError(f"A retirement has {MOST} brownouts at most, not {len(asked)}.")
    merged: list[Brownout] = []
    for start, end in sorted(_checked(one, deadline, now) for one in asked):
        if merged and start <= micros(merged[-1].end):  # Or a caller would be told a false end.
            earlier = merged.pop()
            start, end = micros(earlier.start), max(end, micros(earlier.end))
        merged.append(Brownout(moment(start), moment(end)))
    return tuple(merged)


def _checked(given: object, deadline: int, now: int) -> tuple[int, int]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"A brownout is a start and a length, such as (noon, '15m'), not {given!r}")
    start = micros(given[0], "a brownout's start")
    end = start + span(given[1], "a brownout's length", zero=False)
    if end <= now:
        raise ValueError(f"The brownout from {show_time(start)} would be over already.")
    if end > deadline:
        raise ValueError(
            f"The brownout from {show_time(start)} must end by the deadline {show_time(deadline)}."
        )
    return start, end


def _usual(deadline: int, now: int) -> tuple[Brownout, ...]:
    left = deadline - now
    if left < MINUTE:
        raise ValueError("The deadline is too near for the usual brownouts. Give their times.")
    starts = (now + int(left * share) for share, _ in _USUAL)
    lengths = (min(length, left // 50) for _, length in _USUAL)
    return tuple(
        Brownout(moment(start - start % SECOND), moment(start - start % SECOND + length))
        for start, length in zip(starts, lengths, strict=True)
    )


def listed(brownouts: Sequence[Brownout]) -> str:
    """As ISO 8601 intervals."""
    return ", ".join(f"{show_time(one.start)}/{show_time(one.end)}" for one in brownouts)
