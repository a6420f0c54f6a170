"""``lameduck logout``"""

from pathlib import Path

import click

from lameduck.cli.common import say


@click.command()
@click.argument("name", metavar="(NAME | URL)")
@click.option("--config", type=click.Path(path_type=Path), help="The file that lists NAME.")
def command(name: str, config: Path | None) -> None:
    """Erase the tokens that `lameduck login` got, and ask the server to revoke them.

    \b
    lameduck logout linear
    """
    import asyncio

    from lameduck.lock.editors.finding import find_remote
    from lameduck.wire.login.bearer import grant_type
    from lameduck.wire.login.token_file import TokenFile

    url = find_remote(name, config).url
    if not TokenFile(url).exists():
        say("You were not signed in.")
    elif asyncio.run(grant_type()(url).sign_out()):
        say("Signed out.")
    else:
        say("Signed out. The tokens are erased here, but the server did not revoke them.")
