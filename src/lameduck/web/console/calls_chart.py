"""The calls to something that is being retired, as SVG paths in a box of 100 by 100."""

from dataclasses import dataclass
from datetime import datetime

from lameduck.core.drafts.callers import CallersReport
from lameduck.core.standing import Standing
from lameduck.core.times import micros, moment


@dataclass
class CallsChart:
    start: datetime
    end: datetime
    bar: int
    """The time that one bar covers."""
    most: int
    calls: str
    refused: str
    marks: dict[str, float]
    """The cutoff and the deadline, once they have passed."""


def calls_chart(report: CallersReport, terms: Standing, now: int) -> CallsChart | None:
    """From the announcement until now, so that calls that have ceased leave a visible gap."""
    if not (periods := report.periods):
        return None
    first = micros(periods[0].start)
    bar = micros(periods[0].end) - first
    first = min(first, micros(report.since or periods[0].start))
    last = max(micros(periods[-1].end), now, first + 10 * bar)
    most, width = max(one.calls for one in periods), max(80 * bar / (last - first), 0.2)

    def place(at: datetime) -> float:
        return round(100 * (micros(at) - first) / (last - first), 2)

    def bars(counts: list[int]) -> str:
        return "".join(
            f"M{place(one.start)} 100v-{max(100 * count / most, 2):.1f}h{width:.2f}V100Z"
            for one, count in zip(periods, counts, strict=True)
            if count
        )

    ends = {"cutoff": terms.cutoff, "deadline": terms.deadline}
    return CallsChart(
        start=moment(first),
        end=moment(last),
        bar=bar,
        most=most,
        calls=bars([one.calls for one in periods]),
        refused=bars([one.refused for one in periods]),
        marks={name: place(at) for name, at in ends.items() if at and first <= micros(at) <= now},
    )
