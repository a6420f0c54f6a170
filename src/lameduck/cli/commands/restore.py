import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.lifting import print_lifted
from lameduck.cli.stores import open_operator


@click.command()
@click.argument("name")
@click.option("--caller", help="Only for this caller. Default: for all.")
@store_option
@json_option
def command(name: str, caller: str | None, store: str | None, as_json: bool) -> None:
    """Lift a revocation, a contract's closure or an observed loss.

    A retirement stays: `lameduck retire NAME --cancel` calls that off. A probe that still sees a
    loss brings it back.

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
    print_lifted(done)
