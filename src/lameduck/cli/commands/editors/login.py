"""``lameduck login``"""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import click

from lameduck.cli.common import say
from lameduck.core.times import SECOND, span

_ON_LOOPBACK = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):[0-9]{1,5}(/[\w./~-]*)?")


@click.command()
@click.argument("name", metavar="(NAME | URL)")
@click.option("--config", type=click.Path(path_type=Path), help="The file that lists NAME.")
@click.option(
    "--scope", "scopes", multiple=True, help="In place of those that the server suggests."
)
@click.option("--client-id", metavar="ID", help="Of an app that you registered with the server.")
@click.option("--client-secret-from", metavar="VAR", help="The variable that holds its secret.")
@click.option("--redirect-uri", metavar="URL", help="The one that it was registered with.")
@click.option("--timeout", default="5m", show_default=True, metavar="SPAN", help="For the browser.")
def command(
    name: str,
    config: Path | None,
    scopes: tuple[str, ...],
    client_id: str | None,
    client_secret_from: str | None,
    redirect_uri: str | None,
    timeout: str,
) -> None:
    """Sign in to a remote MCP server, for the proxy, `lock` and `check`.

    \b
    lameduck login linear
    lameduck login https://crm.example/mcp
    """
    import asyncio

    from lameduck.lock.editors.finding import find_remote
    from lameduck.wire.from_variables import variable
    from lameduck.wire.login.signing_in import sign_in
    from lameduck.wire.login.token_file import SignInOptions, TokenFile, asked_file

    seconds = span(timeout, "--timeout", zero=False) / SECOND
    if (client_secret_from or redirect_uri) and not client_id:
        raise ValueError("--client-secret-from and --redirect-uri need --client-id.")
    if redirect_uri and not _ON_LOOPBACK.fullmatch(redirect_uri):
        raise ValueError("--redirect-uri takes a URL such as http://localhost:8080/callback.")
    address = find_remote(name, config)
    options = TokenFile(address.url).options()
    if client_id:
        secret = variable(client_secret_from, os.environ) if client_secret_from else None
        options = SignInOptions(
            client_id=client_id.strip(), client_secret=secret, redirect_uri=redirect_uri
        )
    options.scopes = " ".join(scopes).split() or options.scopes
    say(f"Signing in to {urlsplit(address.url).hostname}.")
    try:
        asyncio.run(sign_in(address, options, seconds))
    except OSError as error:
        raise ValueError(f"Cannot keep the token in {error.filename}: {error.strerror}.") from None
    asked_file(name).unlink(missing_ok=True)
    say("Signed in. Running proxies use this from their next call.")
