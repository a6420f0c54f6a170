"""`lameduck serve`"""

import click

from lameduck.cli.common import store_option
from lameduck.cli.listening import address
from lameduck.cli.serving import check_extra, serve


@click.command()
@click.option("--listen", metavar="[HOST:]PORT", default="127.0.0.1:8470", show_default=True)
@store_option
def command(listen: str, store: str | None) -> None:
    """Serve the console, and receive signed notices.

    It prints the console's link, which holds a new token at each start. Notices count only from
    the issuers under [notices] in lameduck.toml. Port 0 picks a free one.
    """
    from lameduck.api.settings import find_settings

    check_extra()
    settings = find_settings()
    trusting = bool(settings and settings.notices and settings.notices.issuers)
    serve(store, *address(listen), trusting=trusting)
