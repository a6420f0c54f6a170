from datetime import datetime

import click

from lameduck.cli.common import Time, json_option, print_json, say, store_option
from lameduck.cli.stores import new_option, open_operator, open_to_change
from lameduck.cli.tables import dated, print_affected


@click.command()
@click.argument("name")
@click.option("--deadline", type=Time(), required=True, help="When old work stops being served.")
@click.option("--cutoff", type=Time(), help="When new work is refused. Default: the deadline.")
@click.option("--successor", metavar="NAME", help="What to use instead.")
@click.option("--dry-run", is_flag=True, help="Show who is affected, and change nothing.")
@new_option
@store_option
@json_option
def command(
    name: str,
    deadline: datetime,
    cutoff: datetime | None,
    successor: str | None,
    dry_run: bool,
    new: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Set when a capability ends.

    Runs that cannot finish by the deadline park with a handoff. After the cutoff, only runs that
    already depend on NAME may use it. TIME is now, +2h, or an ISO time with its zone.

    \b
    lameduck retire crm.write --deadline 2030-06-30T12:00Z
    lameduck retire 'git/*' --cutoff now --deadline +2h --dry-run
    lameduck retire search.v1 --deadline +30d --successor search.v2
    """
    operator = open_operator(store) if dry_run else open_to_change(store, new=new)
    done = operator.retire(
        name, deadline=deadline, cutoff=cutoff, successor=successor, new=new, dry_run=dry_run
    )
    for warning in done.warnings:
        say(f"Warning: {warning}", err=True)
    if as_json:
        print_json(done)
        return
    say(f"{'Would retire' if dry_run else 'Retired'} {name} in {done.store}.")
    say(f"Cutoff:    {dated(done.cutoff)}")
    say(f"Deadline:  {dated(done.deadline)}")
    if successor:
        say(f"Successor: {successor}")
    print_affected(name, done.affected)
