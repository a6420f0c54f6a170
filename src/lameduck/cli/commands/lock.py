"""``lameduck lock``"""

import sys
from pathlib import Path

import click

from lameduck.cli import locking
from lameduck.cli.common import ServerCommand, print_json, say
from lameduck.lock.lock_file import UNNAMED, read_lock, write_lock
from lameduck.lock.report import differences, in_order
from lameduck.lock.surveys import visit


@click.command(cls=ServerCommand)
@locking.server_options
def command(
    server: tuple[str, ...],
    config: Path | None,
    names: tuple[str, ...],
    headers: tuple[str, ...],
    path: Path,
    timeout: int,
    as_json: bool,
) -> None:
    """Record an MCP server's contracts in a lock file, for `lameduck check`.

    The file holds no command, URL or secret, so commit it. Locking one server leaves the others
    in it alone.

    \b
    lameduck lock -- uvx mcp-server-git
    lameduck lock --name crm https://crm.example.com/mcp
    lameduck lock .mcp.json
    """
    selection = locking.select(server, config, names, headers)
    locked = read_lock(path) if path.exists() else {}
    seen, failed = visit(selection.targets, timeout)
    if failed:
        locking.show_failures(failed)
        if seen:
            say(f"{path} was not written. Pick the servers that work with --name.", err=True)
        sys.exit(2)
    before, today = selection.part_of(locked), {name: one.tools for name, one in seen.items()}
    old, new = before.get(UNNAMED), today.get(UNNAMED)
    if server and not names and old and new and old.keys().isdisjoint(new):
        raise ValueError(
            f"{path} holds a server that shares no tool with this one, so it was left alone. "
            f"Add --name NAME to lock both, or --name {UNNAMED} to replace it."
        )
    write_lock(path, {name: locked[name] for name in locked.keys() - before.keys()} | today)
    found = in_order(differences(before, {n: tools for n, tools in today.items() if n in before}))
    if as_json:
        servers = {name: sorted(tools) for name, tools in today.items()}
        print_json({"lock": str(path), "servers": servers, "changes": found})
    else:
        locking.show_differences(found)
        say(f"Locked {locking.size(today)} in {path}.")
