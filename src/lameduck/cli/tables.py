"""How runs, steps and standings read on a terminal."""

import json
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from lameduck.cli.common import now, print_table, say
from lameduck.core.masks import printable
from lameduck.core.times import SECOND, micros, show_span, show_time
from lameduck.operator.overview import StandingView
from lameduck.operator.run_views import Page, RunView, StepView


def heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def hint(*words: str, options: Sequence[str] = ()) -> str:
    """A command to type next, on the store that this one was given."""
    store = click.get_current_context().params.get("store")
    if store and "://" not in store:  # A URL may hold a password.
        options = [*options, "--store", store]
    command, *names = words
    dashed = any(name.startswith("-") for name in names)
    rest = [*options, "--", *names] if dashed else [*names, *options]
    return shlex.join(["lameduck", command, *rest])


def relative(when: datetime) -> str:
    ahead = micros(when) - now()
    if abs(ahead) < SECOND:
        return "now"
    return f"in {show_span(ahead + SECOND // 2)}" if ahead > 0 else f"{show_span(-ahead)} ago"


def dated(when: datetime) -> str:
    return f"{show_time(when)} ({relative(when)})"


def preview(value: object, longest: int = 60) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def print_runs(runs: Sequence[RunView]) -> None:
    callers = any(run.caller != "default" for run in runs)
    headings = ["run", *["caller"] * callers, "state", "done", "left", "updated", "why"]
    rows = (
        [
            *(run.id, *[run.caller] * callers, run.state.replace("_", " ")),
            run.counts.get("done", 0),
            "?" if run.left is None else sum(run.left.values()),
            *(relative(run.updated), _why(run)),
        ]
        for run in runs
    )
    print_table(headings, rows)


def _why(run: RunView) -> str:
    unknown = run.counts.get("unknown")
    parts = [
        run.code,
        run.state == "failed" and "its program raised",
        unknown and run.code != "OUTCOME_UNKNOWN" and f"{unknown} unknown",
        run.retry_at and f"retry {relative(run.retry_at)}",
    ]
    return ", ".join(str(part) for part in parts if part)


def print_affected(name: str, affected: Page[RunView]) -> None:
    if not affected.items:
        say("No unfinished run depends on it.")
        return
    heading("Unfinished runs that depend on it")
    print_runs(affected.items)
    if affected.next:
        say(f"There are more: {hint('runs', options=['--unfinished', '--needing', name])}")


def print_unknown(steps: Sequence[StepView]) -> None:
    rows = ([s.run, s.key, s.tool, relative(s.started), preview(s.arguments, 40)] for s in steps)
    print_table(["run", "step", "tool", "sent", "arguments"], rows)
    command = hint("resolve", steps[0].run, steps[0].key, options=["--happened"])
    say(f"Check each, then: {command} (or --did-not-happen)")


def print_standings(standings: Iterable[StandingView]) -> None:
    views = list(standings)
    callers = any(view.caller not in ("*", "default") for view in views)
    rows = (
        [view.capability, *[view.caller] * callers, view.condition, view.source, _detail(view)]
        for view in views
    )
    print_table(["capability", *["caller"] * callers, "standing", "source", "detail"], rows)


def _detail(view: StandingView) -> str:
    parts = []
    if view.condition == "lost":
        parts.append(f"{view.code}: {view.reason}" if view.reason else f"{view.code}")
    if view.cutoff and view.cutoff != view.deadline and view.condition != "retired":
        parts.append(f"cutoff {relative(view.cutoff)}")
    if view.deadline:
        parts.append(f"deadline {relative(view.deadline)}")
    elif view.condition in ("ending", "closed"):
        parts.append("deadline unknown")
    if view.successor:
        parts.append(f"use {view.successor}")
    if view.available is not None:
        parts.append(f"{view.available:,} calls left")
        if view.limit is not None and view.per:
            parts[-1] += f" of {view.limit:,} per {show_span(int(view.per * SECOND))}"
    elif view.limit is not None and view.per:
        parts.append(f"{view.limit:,} per {show_span(int(view.per * SECOND))} for each caller")
    if view.retry_at and micros(view.retry_at) > now():
        parts.append(f"next try {relative(view.retry_at)}")
    return ", ".join(parts)
