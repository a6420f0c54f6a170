import click

from lameduck.cli.common import counted, json_option, print_json, say, store_option
from lameduck.cli.contracts import print_review
from lameduck.cli.stores import open_operator


@click.command()
@click.argument("names", nargs=-1, metavar="[SERVER | SERVER/TOOL]...")
@click.option("--all", "every", is_flag=True, help="The changes of every server.")
@store_option
@json_option
def command(names: tuple[str, ...], every: bool, store: str | None, as_json: bool) -> None:
    """Say that you have seen how a server's tools changed.

    The changes are printed once more, and leave `lameduck status`. A lock file still holds calls
    until you run `lameduck lock`.

    \b
    lameduck acknowledge git
    lameduck acknowledge git/git_add
    """
    if bool(names) == every:
        raise click.UsageError("Name a server or a tool, or give --all.")
    operator, found = open_operator(store), []
    for name in names or [None]:
        for review in operator.acknowledge(name):
            found.append(review)
            if not as_json:
                print_review(review)
    if as_json:
        print_json({"acknowledged": found})
    else:
        say(f"Acknowledged {counted(len(found), 'change')}." if found else "No change was waiting.")
