import sys

import click

from lameduck.api.settings import find_settings
from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.contracts import print_contracts, print_reviews
from lameduck.cli.stores import not_made_yet, open_operator
from lameduck.cli.tables import heading, hint, print_runs, print_standings, print_unknown
from lameduck.jobs.attention import Alert
from lameduck.operator.operator import Operator
from lameduck.operator.overview import Status


@click.command()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="Entries of each sort.",
)
@click.option("--check", is_flag=True, help="List what needs a person. Exits with 1 if any.")
@click.option("--alert", is_flag=True, help="As --check, and send the alerts that are new.")
@store_option
@json_option
def command(limit: int, check: bool, alert: bool, store: str | None, as_json: bool) -> None:
    """Show what needs you: unknown writes, stopped runs, lost and changed tools, retirements.

    \b
    lameduck status
    lameduck status --check
    lameduck status --json --limit 1000
    """
    missing = not_made_yet(store)
    operator = None if missing else open_operator(store)
    if check or alert:
        _check(operator, limit, alert, as_json)
        return
    status = operator.status(limit=limit) if operator else Status(store=str(missing))
    if as_json:
        print_json(status)
    elif operator is None:
        say(f"There is no store at {missing} yet. The first run or proxy makes it.")
        say("To see Lameduck at work: lameduck demo")
    else:
        _print(status, operator.alerts(), limit)


def _check(operator: Operator | None, limit: int, send: bool, as_json: bool) -> None:
    if send:
        settings = find_settings()
        if not (settings and settings.alerts):
            raise ValueError('The settings list no alerts. Add, say: alerts = ["${SLACK_ADDRESS}"]')
        if operator:
            operator.send_alerts(settings.addresses())
    alerts = operator.alerts() if operator else []
    if as_json:
        print_json({"alerts": alerts})
    elif alerts:
        _print_alerts(alerts, limit)
    else:
        say("Nothing needs a person.")
    sys.exit(1 if alerts else 0)


def _print_alerts(alerts: list[Alert], limit: int) -> None:
    for alert in alerts[:limit]:
        say(alert.message)
    if len(alerts) > limit:
        say("There are more; raise --limit.")


def _print(status: Status, alerts: list[Alert], limit: int) -> None:
    def section(name: str, title: str) -> None:
        shown = len(getattr(status, name))
        heading(f"{title} ({shown} of more; raise --limit)" if name in status.more else title)

    say(f"Store: {status.store}")
    counts = (
        f"{count:,}{'+' * (count >= status.counted_up_to)} {state.replace('_', ' ')}"
        for state, count in status.runs.items()
    )
    say(f"Runs: {', '.join(counts) or 'none'}")
    if status.unknown:
        section("unknown", "Writes that may or may not have happened")
        print_unknown(status.unknown)
    if status.stopped:
        section("stopped", "Stopped runs")
        print_runs(status.stopped)
        say(f"Read why, and what is left: {hint('handoff', status.stopped[0].id)}")
    if stuck := [alert for alert in alerts if alert.kind == "job"]:
        heading("Jobs that need you")
        _print_alerts(stuck, limit)
    if status.changes:
        section("changes", "Tools that have changed")
        print_reviews(status.changes, limit)
    if status.capabilities:
        section("capabilities", "Capabilities that are lost, ending or rationed")
        print_standings(status.capabilities)
    if status.contracts:
        heading("Contracts and their drafts")
        print_contracts(status.contracts)
    if not status.needs_you:
        say()
        say("Nothing needs you.")
