"""``lameduck login``"""

from pathlib import Path
from urllib.parse import urlsplit

import click

from lameduck.cli.common import say
from lameduck.core.times import SECOND, span


@click.command()
@click.argument("name", metavar="(NAME | URL)")
@click.option("--config", type=click.Path(path_type=Path), help="The file that lists NAME.")
@click.option(
    "--scope", "scopes", multiple=True, help="In place of those that the server suggests."
)
@click.option("--timeout", default="5m", show_default=True, metavar="SPAN", help="For the browser.")
def command(name: str, config: Path | None, scopes: tuple[str, ...], timeout: str) -> None:
    """Sign in to a remote MCP server, for the proxy, `lock` and `check`.

    \b
    lameduck login linear
    lameduck login https://crm.example/mcp
    """
    import asyncio

    from lameduck.lock.editors.finding import find_remote
    from lameduck.wire.login.signing_in import sign_in
    from lameduck.wire.login.token_file import asked_file

    seconds = span(timeout, "--timeout", zero=False) / SECOND
    address = find_remote(name, config)
    say(f"Signing in to {urlsplit(address.url).hostname}.")
    try:
        asyncio.run(sign_in(address, " ".join(scopes).split(), seconds))
    except OSError as error:
        raise ValueError(f"Cannot keep the token in {error.filename}: {error.strerror}.") from None
    asked_file(name).unlink(missing_ok=True)
    say("Signed in. Running proxies use this from their next call.")
