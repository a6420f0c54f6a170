"""A run's steps, its turns and its deadlines as rows along one axis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from lameduck.core.run_states import RunState
from lameduck.core.steps import State
from lameduck.core.times import micros, moment
from lameduck.operator.run_views import UNFINISHED, RunDetail, StepView
from lameduck.operator.stories import Turn
from lameduck.web.console.scale import Break, Scale

_MOST_TURNS = 20
_MOST_DEADLINES = 5
_OPENINGS = ("started", "resumed")


@dataclass
class TimelineRow:
    kind: str
    """step, turn, now or deadline."""
    label: str
    at: datetime
    end: int
    detail: str | None = None
    step: StepView | None = None
    capability: str | None = None
    x: float = 0
    width: float = 0

    @property
    def length(self) -> int:
        return self.end - micros(self.at)


@dataclass
class Timeline:
    rows: list[TimelineRow]
    breaks: list[Break]
    deadlines: list[float]


def timeline(
    run: RunDetail,
    steps: Sequence[StepView],
    turns: Sequence[Turn],
    deadlines: Iterable[tuple[datetime, str]],
    now: int,
    *,
    earlier: bool,
    later: bool,
) -> Timeline:
    """``steps`` are the latest first. ``earlier`` and ``later`` say that there are others."""
    rows = [] if earlier else [_mark("turn", "started", run.started)]
    for step in reversed(steps):
        flying = step.state == State.STARTED
        end = now if flying else micros(step.ended or step.started)
        rows.append(
            TimelineRow("step", step.key, step.started, max(end, micros(step.started)), step=step)
        )
    shown = [
        turn
        for turn in turns
        if not (steps and earlier and turn.at < steps[-1].started)
        and not (steps and later and turn.at > steps[0].started)
    ]
    for turn in shown[-_MOST_TURNS:]:
        row = _mark("turn", turn.what, turn.at, turn.code)
        rows.append(replace(row, capability=turn.capability))
    ends: dict[datetime, list[str]] = {}
    for at, capability in sorted(set(deadlines)):
        ends.setdefault(at, []).append(capability)
    for at, names in list(ends.items())[:_MOST_DEADLINES]:
        rows.append(_mark("deadline", "deadline", at, ", ".join(names)))
    if run.state == RunState.RUNNING or (ends and run.state in UNFINISHED):
        rows.append(_mark("now", "now", moment(now)))
    rows.sort(key=lambda row: (row.at, row.kind != "turn" or row.label not in _OPENINGS))
    scale = Scale((micros(row.at), row.end) for row in rows)
    for row in rows:
        row.x = scale(micros(row.at))
        row.width = round(scale(row.end) - row.x, 2)
    return Timeline(rows, scale.breaks, [row.x for row in rows if row.kind == "deadline"])


def _mark(kind: str, label: str, at: datetime, detail: str | None = None) -> TimelineRow:
    return TimelineRow(kind, label, at, micros(at), detail)
