import inspect
import sys
from pkgutil import resolve_name

import click

from lameduck.cli.common import counted, json_option, print_json, say, store_option
from lameduck.cli.stores import open_operator
from lameduck.core.drafts.reports import Reconciliation
from lameduck.drafts.provider import Provider
from lameduck.drafts.reconciling import reconcile
from lameduck.effects import blocking


@click.command()
@click.argument("name")
@click.option(
    "--app",
    metavar="MODULE:NAME",
    help="The application's Lifecycle, for drafts that it keeps in its own tables.",
)
@store_option
@json_option
def command(name: str, app: str | None, store: str | None, as_json: bool) -> None:
    """Say whether the handler of a contract, route or tool can be deleted. Exit 0 if so.

    \b
    lameduck reconcile enquiry@1
    lameduck reconcile 'GET /v1/items/{id}'
    lameduck reconcile cart@1 --app shop.main:life
    """
    if app and store:
        raise click.UsageError("--app brings its own store, so leave out --store.")
    found = _ask(app, name) if app else open_operator(store).reconcile(name)
    if as_json:
        print_json(found)
    elif found.safe:
        say(f"Yes: the handler of {name} can be deleted.")
        if found.expired:
            say(f"Left unfinished and kept, for export: {counted(found.expired, 'draft')}.")
    else:
        say(f"No: keep the handler of {name}.")
        for reason in found.reasons:
            say(f"- {reason}")
    sys.exit(not found.safe)


def _ask(app: str, name: str) -> Reconciliation:
    import asyncio

    from lameduck.effects.awaiting import drive

    sys.path.insert(0, "")
    try:
        life = resolve_name(app)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"--app {app} cannot be imported: {error}.") from None
    if not isinstance(life, Provider):
        raise ValueError(f"--app {app} is a {type(life).__name__}, not a Lifecycle.")
    if inspect.iscoroutinefunction(life._listers.get(name)):
        return asyncio.run(drive(reconcile(life, name)))
    return blocking.drive(reconcile(life, name))
