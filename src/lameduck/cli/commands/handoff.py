import sys

import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.core.run_states import RunState
from lameduck.operator.run_views import STOPPED


@click.command()
@click.argument("run")
@click.option("--to", metavar="PATH|URL", help="Move the run to this store, and close it here.")
@store_option
@json_option
def command(run: str, to: str | None, store: str | None, as_json: bool) -> None:
    """Print what it takes to carry a stopped run on.

    It is Markdown, or with --json the signed document. A run that was killed or that failed is
    parked first. Exits with 1 if the run has no handoff.

    \b
    lameduck handoff order-42
    lameduck handoff order-42 --to postgresql://db.example/agents
    """
    operator = open_operator(store)
    found = operator.run(run)
    if not found.handoff and found.state not in STOPPED:
        say(f"Run {run!r} is {found.state.replace('_', ' ')}, so it has no handoff.", err=True)
        sys.exit(1)
    if to is not None:
        handoff, target = operator.transfer(run, to)
        say(f"Moved run {run} from {operator.store} to {target}.", err=True)
        if operator.needs_key(run):
            say(
                "It holds an encrypted secret. Whoever resumes it needs the signing.key of the "
                "host that ran it: copy that file, or set LAMEDUCK_KEY to its text.",
                err=True,
            )
    else:
        handoff = operator.handoff(run)
        if found.state == RunState.TRANSFERRED:
            say(f"Run {run} was moved to another store. This is how it left.", err=True)
        elif found.state != RunState.PARKED:
            say(f"Parked the {found.state} run {run} in {operator.store}.", err=True)
    if as_json:
        print_json(handoff)
    else:
        click.echo(handoff.markdown(found.way_on))
