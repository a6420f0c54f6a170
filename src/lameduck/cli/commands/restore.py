import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.contracts import print_contracts
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import heading, print_standings


@click.command()
@click.argument("name")
@click.option("--caller", help="Only for this caller. Default: for all.")
@store_option
@json_option
def command(name: str, caller: str | None, store: str | None, as_json: bool) -> None:
    """Lift a revocation, an observed loss or a retirement.

    If NAME is both denied and due to retire, it gets access back and keeps its deadline. Restore it
    again to call that off too. A probe that still sees a loss brings it back.

    \b
    lameduck restore crm.write
    lameduck restore 'git/*' --caller nightly
    """
    done = open_operator(store).restore(name, caller=caller)
    if as_json:
        print_json(done)
        return
    if done.changed:
        say(f"Restored {name} in {done.store}.")
    else:
        say(f"There was nothing to lift under the name {name} in {done.store}.")
    if done.contract:
        print_contracts([done.contract])
    if done.lifted:
        heading("It was")
        print_standings(done.lifted)
    if done.still:
        heading("Still in force")
        print_standings(done.still)
