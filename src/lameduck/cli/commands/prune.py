import sys

import click

from lameduck.cli.common import counted, json_option, print_json, say, store_option
from lameduck.cli.progress import progress_line
from lameduck.cli.stores import not_made_yet, open_operator
from lameduck.cli.tables import hint
from lameduck.core.times import SECOND, span
from lameduck.operator.pruning import Pruning


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--older-than", metavar="AGE", help="Such as 12h or 7d. Default: 30d, or 0s for a named RUN."
)
@click.option("--keep-receipts", is_flag=True, help="Erase the data, and keep every receipt.")
@click.option("--transferred", is_flag=True, help="Also moved runs; check that they arrived.")
@click.option("--dry-run", is_flag=True, help="Count what would go, and change nothing.")
@store_option
@json_option
def command(
    runs: tuple[str, ...],
    older_than: str | None,
    keep_receipts: bool,
    transferred: bool,
    dry_run: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Erase old finished runs. Unfinished and unknown work stays.

    A run loses its arguments, results, saved state and receipts, and its id never runs again. A
    capability keeps its latest hundred receipts. A chain that fails `lameduck verify` is left
    alone, and the exit code is then 1. Drafts go once they are past their contract's retain=.

    \b
    lameduck prune --dry-run
    lameduck prune --older-than 7d
    lameduck prune order-42 --keep-receipts
    """
    usual = "0s" if runs else "30d"
    age = usual if older_than is None else "0s" if older_than == "0" else older_than
    seconds = span(age, "--older-than") / SECOND
    if not runs and (missing := not_made_yet(store)):
        done = Pruning(store=missing, dry_run=dry_run)
    else:
        with progress_line() as show:
            done = open_operator(store).prune(
                runs or None,
                older_than=seconds,
                keep_receipts=keep_receipts,
                transferred=transferred,
                dry_run=dry_run,
                progress=lambda so_far: show(f"So far {_size(so_far)}"),
            )
    if as_json:
        print_json(done)
    elif done.runs or done.receipts or done.drafts:
        say(f"{'Would prune' if dry_run else 'Pruned'} {_size(done)} from {done.store}.")
    else:
        say(f"Nothing to prune in {done.store} that is finished and older than {age}.")
    if done.damaged:
        names = ", ".join(done.damaged[:5]) + ", ..." * (len(done.damaged) > 5)
        say(f"Left alone, as they are damaged: {names}. See {hint('verify')}", err=True)
        sys.exit(1)


def _size(done: Pruning) -> str:
    runs, steps = counted(done.runs, "run"), counted(done.steps, "step")
    drafts = f"{counted(done.drafts, 'draft')}, " if done.drafts else ""
    return f"{drafts}{runs}, {steps} and {counted(done.receipts, 'receipt')}"
