"""lameduck proxy"""

import os
import re
from collections.abc import Sequence
from typing import TextIO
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
@click.option("--account", metavar="NAME", help="Whose sign-in this is, however often it changes.")
@click.option(
    "--keep-arguments", is_flag=True, help="Keep a write's arguments after its outcome is known."
)
@click.option("--lock", metavar="FILE", help="Hold calls to this, in place of ./lameduck.lock.")
@click.option("--url-from", metavar="VAR", help="Take the server's URL from this variable.")
@click.option("--header-from", multiple=True, metavar="NAME=VAR", help="Send VAR as this header.")
@click.option("--bearer-from", metavar="VAR", help="Send VAR as a bearer token.")
@click.option("--path", metavar="FOLDER", help="Add this to PATH if the command is not on it.")
@click.option("--home", metavar="FOLDER", help="In place of $LAMEDUCK_HOME.")
@click.option("--settings", "settings_file", metavar="FILE", help="In place of $LAMEDUCK_SETTINGS.")
@click.option("--store-file", type=click.File(encoding="utf-8"), help="Holds the store's URL.")
@click.option("--wrapped", hidden=True, expose_value=False, help="A note from wrap to unwrap.")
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
    account: str | None,
    keep_arguments: bool,
    lock: str | None,
    url_from: str | None,
    header_from: Sequence[str],
    bearer_from: str | None,
    path: str | None,
    home: str | None,
    settings_file: str | None,
    store_file: TextIO | None,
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
    from lameduck.wire.from_variables import headers_from, variable
    from lameduck.wire.upstream import Address, Command, log

    if home:
        os.environ["LAMEDUCK_HOME"] = home
    if url_from:
        server = [variable(url_from, os.environ), *server]
        if not _is_url(server[0]):
            raise ValueError(f"{url_from} must hold a URL that begins with https:// or http://.")
    if not server:
        raise ValueError("Name the server: a URL, or -- and its command.")
    if name is not None and not _NAME.fullmatch(name):
        raise ValueError(f"--name takes up to 64 letters, digits, '.', '-' and '_', not {name!r}.")
    remote = _is_url(server[0])
    sent = dict(map(_header, headers)) | headers_from(header_from, bearer_from, os.environ)
    if (remote and len(server) > 1) or (sent and not remote):
        raise ValueError("A URL takes no arguments, and a command takes no --header.")
    if caller_header and (listen is None or not all(map(_HEADER.fullmatch, caller_header))):
        raise ValueError("--caller-header takes a header's name alone, and needs --listen.")
    settings = find_settings(settings_file, wary=True)
    rules = settings.responses if settings else ()
    called = name or _name_of(server, remote)
    chosen = start.Proxy(
        Address(server[0], sent, rules, called) if remote else Command(*_found(server, path)),
        called,
        named=name is not None,
        identity=[*server, *headers, *header_from],
        settings=settings,
        store=store_file.read().strip() if store_file else store,
        observe=observe,
        keeps_arguments=keep_arguments,
        caller_headers=caller_header,
        account=account or None,
        lock=lock,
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


def _is_url(word: str) -> bool:
    return word.lower().startswith(("http://", "https://"))


def _found(argv: Sequence[str], folder: str | None) -> tuple[list[str], dict[str, str] | None]:
    """The command, and what to add to its environment. Some clients give it hardly any PATH."""
    import shutil

    program, *arguments = argv
    words = [os.path.expanduser(program), *arguments]
    if not folder or shutil.which(program):
        return words, None
    return words, {"PATH": os.pathsep.join([*os.get_exec_path(), folder])}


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
