"""A contract's drafts over time, as SVG paths in a box of 100 by 100."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from lameduck.core.drafts.reports import ContractStatus, Point
from lameduck.core.times import DAY, HOUR, MINUTE, micros, moment
from lameduck.web.console.scale import Break, Scale

_STRIPS = ("opened", "completed", "resumed", "rejected")
_MOST_BARS = 80
_BARS = (
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7)),
)
_LABELS = {"roomy": 11, "tight": 32}
"""The percent of the axis that a label takes, on a wide screen and on a narrow one."""


class ChartMark(NamedTuple):
    name: str
    x: float
    lane: int


class Strip(NamedTuple):
    name: str
    most: int
    path: str


@dataclass
class Chart:
    start: datetime
    end: datetime
    top: int
    line: str
    area: str
    bar: int
    """The time that one bar covers."""
    strips: list[Strip]
    marks: dict[str, list[ChartMark]]
    window: tuple[float, float] | None
    breaks: list[Break]


def around(contract: ContractStatus, now: int) -> datetime | None:
    """From when on to draw a retirement, so that its window is not a sliver."""
    if not (contract.cutoff and contract.deadline):
        return None
    cutoff = micros(contract.cutoff)
    return moment(max(min(cutoff, now) - max(2 * (micros(contract.deadline) - cutoff), HOUR), 0))


def chart(contract: ContractStatus, points: Sequence[Point], now: int) -> Chart | None:
    if not points:
        return None
    named = {"cutoff": contract.cutoff, "deadline": contract.deadline}
    times = {name: micros(at) for name, at in named.items() if at} | {"now": now}
    first, last = micros(points[0].start), min(micros(points[-1].end), now)
    last = max(last, first + 1, min(now, times.get("deadline", now)))
    least = max(micros(points[0].end) - first, (last - first) // _MOST_BARS)
    bar = next((length for length in _BARS if length >= least), _BARS[-1])
    scale = Scale([(first, last), *((at, at) for at in times.values())])
    before = points[0].unfinished - points[0].opened + points[0].completed + points[0].migrated
    top = _round_up(max(before, *(point.unfinished for point in points)))
    line = f"M{scale(first)} {100 - 100 * max(before, 0) / top:.1f}"
    for point in points:
        start, end = scale(micros(point.start)), scale(min(micros(point.end), now))
        if point.unfinished > before and micros(point.start) < times.get("cutoff", 0):
            end = min(end, scale(times["cutoff"]))  # No draft is opened after the cutoff.
        line += f"H{start}L{end} {100 - 100 * point.unfinished / top:.1f}"
        before = point.unfinished
    line += f"H{scale(now)}"
    places, window = {name: scale(at) for name, at in times.items()}, None
    if "cutoff" in places and "deadline" in places:
        window = places["cutoff"], round(places["deadline"] - places["cutoff"], 2)
    return Chart(
        start=moment(min(first, *times.values())),
        end=moment(max(last, *times.values())),
        top=top,
        line=line,
        area=f"{line}V100H{scale(first)}Z",
        bar=bar,
        strips=[_strip(name, points, bar, times, scale) for name in _STRIPS],
        marks={screen: _marks(places, label) for screen, label in _LABELS.items()},
        window=window,
        breaks=scale.breaks,
    )


def _strip(
    name: str, points: Sequence[Point], bar: int, times: dict[str, int], scale: Scale
) -> Strip:
    """No bar straddles the cutoff. In the period that holds it, drafts were opened before it."""
    sums, now, cutoff = Counter[int](), times["now"], times.get("cutoff", 0)
    for point in points:
        at = micros(point.start) if name == "opened" else min(micros(point.end), now) - 1
        sums[at - (at - cutoff) % bar] += getattr(point, name)
    most, path = max(sums.values()), ""
    for start, count in (+sums).items():
        left = scale(start)
        width = max((scale(min(start + bar, now)) - left) * 0.8, 0.3)
        path += f"M{left} 100v-{max(100 * count / most, 6):.0f}h{width:.2f}V100Z"
    return Strip(name, most, path)


def _marks(places: dict[str, float], label: int) -> list[ChartMark]:
    marks: list[ChartMark] = []
    for name, x in sorted(places.items(), key=lambda place: place[1]):
        taken = {mark.lane for mark in marks if x - mark.x < label}
        marks.append(ChartMark(name, x, min({0, 1, 2} - taken)))
    return marks


def _round_up(count: int) -> int:
    """To an even, round number, so that its half is a whole number too."""
    unit: int = 10 ** max(len(str(count)) - 2, 0)
    return next(n * unit for n in (2, 4, 10, 20, 30, 40, 60, 80, 100) if n * unit >= count)
