import click

from lameduck.cli.common import json_option, print_json, say, store_option
from lameduck.cli.stores import open_operator


@click.command()
@click.argument("run")
@click.option("--half-done", is_flag=True, help="Even if that leaves a group half done.")
@store_option
@json_option
def command(run: str, half_done: bool, store: str | None, as_json: bool) -> None:
    """Give a stopped run up for good.

    What it did stands, its id does not run again, and `lameduck prune` can take it. Its unknown
    steps have to be resolved first.

    \b
    lameduck discard order-42
    """
    operator = open_operator(store)
    operator.discard(run, half_done=half_done)
    if as_json:
        print_json({"store": operator.store, "run": run, "state": "discarded"})
    else:
        say(f"Discarded run {run} in {operator.store}.")
