"""lameduck proxy"""

import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import click

from lameduck.api.settings import find_settings
from lameduck.cli.common import ServerCommand, store_option
from lameduck.cli.listening import address
from lameduck.core.masks import printable
from lameduck.core.times import SECOND, span

_NAME = re.compile(r"[\w.-]{1,64}")
_HEADER = re.compile(r"[\w-]+", re.ASCII)
_LAUNCHER = re.compile(
    r"(uvx?|npx|pipx|bunx?|pnpm|yarn|dlx|exec|node|deno|python[\d.]*|py|docker|podman|run|cmd|env)"
)


@click.command(cls=ServerCommand)
@click.option("--name", help="The server's name: its tools become NAME/tool.")
@click.option("--observe", is_flag=True, help="Record everything and refuse nothing.")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve HTTP, by default on loopback.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Send this to a URL. ${VAR} is taken from the environment.",
)
@click.option("--allow-host", multiple=True, metavar="HOST", help="Answer to this name too.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="Let this web origin in.")
@click.option("--poll", metavar="SPAN", help="List tools this often, even while idle.")
@click.option(
    "--caller-header",
    multiple=True,
    metavar="NAME",
    help="Tell callers apart by this header alone.",
)
@click.option(
    "--keep-arguments", is_flag=True, help="Keep a write's arguments after its outcome is known."
)
@store_option
@click.argument("server", nargs=-1, metavar="(URL | -- COMMAND...)")
def command(
    name: str | None,
    observe: bool,
    listen: str | None,
    headers: Sequence[str],
    allow_host: Sequence[str],
    allow_origin: Sequence[str],
    poll: str | None,
    caller_header: Sequence[str],
    keep_arguments: bool,
    store: str | None,
    server: Sequence[str],
) -> None:
    """Stand between an MCP client and an MCP server.

    \b
    lameduck proxy --name git -- uvx mcp-server-git
    lameduck proxy --header 'Authorization: Bearer ${TOKEN}' https://crm.example/mcp
    lameduck proxy --name crm --listen 8080 http://127.0.0.1:9000/mcp
    """
    import asyncio
    import logging

    from lameduck.proxy import start
    from lameduck.wire.upstream import Address, Command, log

    if not server:
        raise ValueError("Name the server: a URL, or -- and its command.")
    if name is not None and not _NAME.fullmatch(name):
        raise ValueError(f"--name takes up to 64 letters, digits, '.', '-' and '_', not {name!r}.")
    remote = server[0].lower().startswith(("http://", "https://"))
    if (remote and len(server) > 1) or (headers and not remote):
        raise ValueError("A URL takes no arguments, and a command takes no --header.")
    if caller_header and (listen is None or not all(map(_HEADER.fullmatch, caller_header))):
        raise ValueError("--caller-header takes a header's name alone, and needs --listen.")
    settings = find_settings(wary=True)
    rules = settings.responses if settings else ()
    chosen = start.Proxy(
        Address(server[0], dict(map(_header, headers)), rules) if remote else Command(server),
        name or _name_of(server, remote),
        named=name is not None,
        identity=ascii([*server, *headers]),
        settings=settings,
        store=store,
        observe=observe,
        keeps_arguments=keep_arguments,
        caller_headers=caller_header,
        poll=span(poll, "--poll", zero=False) / SECOND if poll else None,
    )

    class Printable(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return f"lameduck: {printable(record.message)}"

    handler = logging.StreamHandler()
    handler.setFormatter(Printable())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    if listen is None:
        asyncio.run(start.on_stdio(chosen))
    else:
        asyncio.run(start.on_port(chosen, *address(listen), allow_host, allow_origin))


def _header(text: str) -> tuple[str, str]:
    from lameduck.api.settings_file import expand

    name, colon, value = (part.strip() for part in text.partition(":"))
    value = expand(value).strip()
    if not (colon and re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isprintable()):
        raise ValueError("--header takes 'Name: value' on one line.")
    return name, value


def _name_of(server: Sequence[str], remote: bool) -> str:
    """The host, or the first word of the command that is no launcher, option or setting."""
    words = [urlsplit(server[0]).hostname or ""] if remote else server
    for word in words:
        base = re.sub(r"(@.*|==.*|\.(py|[mc]?js|ts|exe|cmd))$", "", os.path.basename(word))
        if _NAME.fullmatch(base) and not base.startswith("-") and not _LAUNCHER.fullmatch(base):
            return base
    return "server"
