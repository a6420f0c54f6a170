import shlex

import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.stores import not_made_yet, open_operator
from lameduck.cli.tables import print_runs
from lameduck.operator.run_views import STATES, UNFINISHED, Page, RunView


@click.command()
@click.argument("search", metavar="[PART]", required=False)
@click.option(
    "--state",
    "states",
    type=click.Choice(STATES, case_sensitive=False),
    metavar="STATE",
    multiple=True,
    help=f"Only these: {', '.join(STATES)}. Repeat it for several.",
)
@click.option("--unfinished", is_flag=True, help=f"Only {', '.join(UNFINISHED)}.")
@click.option("--ready", is_flag=True, help="Only stopped runs that can go on, oldest first.")
@click.option("--caller", help="Only this caller's.")
@click.option("--reason", metavar="CODE", help="Only those parked with this code, such as DENIED.")
@click.option("--needing", metavar="NAME", help="Only those that depend on this capability.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="Runs on a page.",
)
@click.option("--after", metavar="PLACE", help="Go on where an earlier page ended.")
@store_option
@json_option
def command(
    search: str | None,
    states: tuple[str, ...],
    unfinished: bool,
    ready: bool,
    caller: str | None,
    reason: str | None,
    needing: str | None,
    limit: int,
    after: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """List runs, the latest first. PART is any part of their id, in any case.

    \b
    lameduck runs
    lameduck runs 1504
    lameduck runs --ready
    lameduck runs --state parked --state killed
    lameduck runs --unfinished --needing 'git/*' --json
    """
    if ready and (states or unfinished or needing or search or reason):
        raise click.UsageError(
            "--ready does not go with PART, --state, --unfinished, --reason or --needing."
        )
    if not_made_yet(store):
        page: Page[RunView] = Page([])
    elif ready:
        page = open_operator(store).ready(caller=caller, limit=limit, after=after)
    else:
        wanted = (*states, *UNFINISHED * unfinished) or STATES
        page = open_operator(store).runs(
            wanted,
            caller=caller,
            needing=needing,
            search=search,
            reason=reason,
            limit=limit,
            after=after,
        )
    if as_json:
        print_json({"runs": page.items, "next": page.next})
    elif not page.items:
        say("No run is ready to go on." if ready else "No runs.")
    else:
        print_runs(page.items)
        if page.next:
            say(f"There are more. Add: --after {shlex.quote(page.next)}", err=True)
