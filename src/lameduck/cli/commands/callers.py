import click

from lameduck.cli.common import counted, json_option, print_json, print_table, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.cli.tables import dated


@click.command()
@click.argument("name")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True)
@store_option
@json_option
def command(name: str, limit: int, store: str | None, as_json: bool) -> None:
    """Say who has called a route, tool or contract since its retirement was announced.

    \b
    lameduck callers 'GET /v1/items/{id}'
    lameduck callers search --json
    """
    found = open_operator(store).callers(name, limit=limit)
    if as_json:
        print_json(found)
    elif found.since is None:
        say(f"{name} is not being retired, so its callers are not recorded.")
    else:
        say(f"{counted(found.total, 'caller')} of {name} since {dated(found.since)}.")
        rows = [
            [one.caller, f"{one.calls:,}", f"{one.refused:,}", dated(one.last)]
            for one in found.callers
        ]
        if rows:
            print_table(["caller", "calls", "refused", "last"], rows)
        if found.total > len(rows):
            say(f"These called last. For all, add --limit {found.total}")
