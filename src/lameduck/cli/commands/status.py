import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.contracts import print_contracts
from lameduck.cli.stores import not_made_yet, open_operator
from lameduck.cli.tables import heading, hint, print_runs, print_standings, print_unknown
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
@store_option
@json_option
def command(limit: int, store: str | None, as_json: bool) -> None:
    """Show what needs you: unknown writes, stopped runs, lost tools, retirements.

    \b
    lameduck status
    lameduck status --json --limit 1000
    """
    missing = not_made_yet(store)
    status = Status(store=missing) if missing else open_operator(store).status(limit=limit)
    if as_json:
        print_json(status)
    elif missing:
        say(f"There is no store at {missing} yet. The first run or proxy makes it.")
        say("To see Lameduck at work: lameduck demo")
    else:
        _print(status)


def _print(status: Status) -> None:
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
    if status.capabilities:
        section("capabilities", "Capabilities that are lost, ending or rationed")
        print_standings(status.capabilities)
    if status.contracts:
        heading("Contracts and their drafts")
        print_contracts(status.contracts)
    grave = any(view.condition != "rationed" for view in status.capabilities)
    if not (status.unknown or status.stopped or grave):
        say()
        say("Nothing needs you.")
