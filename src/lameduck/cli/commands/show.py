import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import click
from msgspec import to_builtins
from msgspec.structs import asdict

from lameduck.cli.common import json_option, print_json, print_table, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import (
    dated,
    heading,
    hint,
    preview,
    print_standings,
    print_unknown,
    relative,
)
from lameduck.core.drafts.draft import draft_chain
from lameduck.core.receipts import capability_chain, run_chain
from lameduck.core.times import show_time
from lameduck.operator.operator import Operator
from lameduck.operator.run_views import KILLED, Page, ReceiptView, RunDetail, StepView

T = TypeVar("T")


@click.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option("--receipts", is_flag=True, help="List the receipts too. JSON always has them.")
@click.option("--capability", is_flag=True, help="RUN names a capability: show its history.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="The latest steps to list. JSON has them all.",
)
@store_option
@json_option
def command(
    run: str,
    step: str | None,
    receipts: bool,
    capability: bool,
    limit: int,
    store: str | None,
    as_json: bool,
) -> None:
    """Show a run with its steps and receipts, one step whole, or a draft.

    \b
    lameduck show order-42
    lameduck show order-42 charge
    lameduck show order-42 --json
    lameduck show --capability crm.write
    """
    if step is not None and (capability or receipts):
        raise click.UsageError("A STEP goes with neither --capability nor --receipts.")
    operator = open_operator(store)
    if step is not None:
        (print_json if as_json else _print_step)(operator.step(run, step))
    elif capability:
        view = operator.capability(run)
        chain = _all(partial(operator.receipts, capability_chain(run)))
        if as_json:
            print_json(asdict(view) | {"receipts": chain})
            return
        if view.standings:
            print_standings(view.standings)
        else:
            say(f"Nothing is known to limit {run}.")
        _print_receipts(chain)
    elif operator.is_draft(run):
        draft = to_builtins(operator.draft(run))
        del draft["value"]
        draft["error"] = (completion := operator.completion(run)) and completion.error
        chain = _all(partial(operator.receipts, draft_chain(run)))
        if as_json:
            print_json(draft | {"receipts": chain})
            return
        _print_fields(
            {
                name.partition("_")[0].title(): fact
                if isinstance(fact, str)
                else preview(fact, 2000)
                for name, fact in draft.items()
                if fact
            }
        )
        if receipts:
            _print_receipts(chain)
    else:
        found, chain = operator.run(run), _all(partial(operator.receipts, run_chain(run)))
        if as_json:
            steps = _all(partial(operator.steps, run), 10_000)
            print_json(asdict(found) | {"steps": steps, "receipts": chain})
            return
        _print_run(operator, found, limit)
        if receipts:
            _print_receipts(chain)


def _all(read: Callable[..., Page[T]], size: int = 1000) -> Iterator[T]:
    page = read(limit=size)
    yield from page.items
    while page.next:
        page = read(limit=size, after=page.next)
        yield from page.items


def _print_fields(fields: dict[str, object]) -> None:
    for name, value in fields.items():
        if value:
            say(f"{name + ':':<12}{value}")


def _print_run(operator: Operator, run: RunDetail, limit: int) -> None:
    left = ", ".join(f"{calls:,} x {name}" for name, calls in (run.left or {}).items())
    _print_fields(
        {
            "Run": run.id,
            "State": run.state.replace("_", " ") + (f" ({run.code})" if run.code else ""),
            "Why": "Its owner died." if run.state == KILLED else run.handoff and run.handoff.reason,
            "Error": run.error,
            "Job": run.job,
            "Problem": run.problem,
            "Caller": run.caller,
            "Started": dated(run.started),
            "Updated": dated(run.updated),
            "Retry at": run.retry_at and dated(run.retry_at),
            "Steps": ", ".join(f"{n:,} {s.replace('_', ' ')}" for s, n in run.counts.items()),
            "Left": "unknown (no needs declared)" if run.left is None else left or "nothing",
            "Half done": ", ".join(run.half_done_groups),
        }
    )
    if run.saved:
        heading("Saved")
        print_table(["name", "value"], ([name, preview(v)] for name, v in run.saved.items()))
    page = operator.steps(run.id, limit=limit)
    if page.items:
        heading(f"The latest {limit} steps" if page.next else "Steps")
        rows = (
            [s.key, s.capability, s.state.replace("_", " "), relative(s.started), _outcome(s)]
            for s in reversed(page.items)
        )
        print_table(["step", "capability", "state", "sent", "outcome"], rows)
    if writes := [step for step in run.unknown if step.effect == "write"]:
        heading("Writes that may or may not have happened")
        print_unknown(writes[:limit])
    elif run.state in (KILLED, "parked", "failed"):
        say()
        say(f"To resume it, {run.way_on}. Its handoff: {hint('handoff', run.id)}")


def _outcome(step: StepView) -> str:
    if step.error:
        return preview(step.error)
    if "result" in step.omitted:
        return f"({step.omitted['result']:,} bytes)"
    return "" if step.result is None else preview(step.result, 40)


def _print_step(step: StepView) -> None:
    _print_fields(
        {
            "Step": f"{step.key} of run {step.run}",
            "State": step.state.replace("_", " "),
            "Tool": f"{step.tool} ({step.effect}) on {step.capability}",
            "Attempt": step.attempt,
            "Group": step.group,
            "Sent": dated(step.started),
            "Ended": step.ended and dated(step.ended),
            "Error": step.error,
        }
    )
    for title, value in (("Arguments", step.arguments), ("Result", step.result)):
        if value is not None:
            heading(title)
            for line in json.dumps(value, indent=2, ensure_ascii=False).split("\n"):
                say(line)


def _print_receipts(receipts: Iterator[ReceiptView]) -> None:
    heading("Receipts")
    for one in receipts:
        facts = {k: v for k, v in one.facts.items() if k in _TELLING and v}
        at = show_time(one.at) if one.at else "unreadable"
        say(f"{one.seq:>4}  {at}  {one.kind}  {preview(facts, 100) if facts else ''}".rstrip())


_TELLING = (
    *("what", "key", "state", "action", "code", "outcome", "plan"),
    *("source", "saw", "effective", "deadline"),
)
