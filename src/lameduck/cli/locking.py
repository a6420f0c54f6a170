"""What `lock` and `check` share: naming the servers, and showing what differs."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from lameduck.cli.common import json_option, say
from lameduck.core.times import span
from lameduck.lock.lock_file import UNNAMED
from lameduck.lock.report import LockDifference
from lameduck.lock.servers_file import ServersFile, expand
from lameduck.lock.surveys import Targets
from lameduck.wire.listing import Tools
from lameduck.wire.upstream import Address, Command

F = TypeVar("F", bound=Callable[..., Any])


def duration(text: str) -> int:
    return span(text, "it")


_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = (
    click.argument("server", nargs=-1, metavar="(URL | FILE | -- COMMAND...)"),
    click.option("--config", type=_FILE, help="An mcpServers file, whatever its name."),
    click.option(
        "--name",
        "names",
        multiple=True,
        help="Names the server in the lock file, or picks one from an mcpServers file.",
    ),
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        help="Sent to the URL. ${VAR} is read from the environment.",
    ),
    click.option(
        "--lock",
        "path",
        type=_FILE,
        default="lameduck.lock",
        show_default=True,
        help="The lock file.",
    ),
    click.option(
        "--timeout",
        type=duration,
        metavar="DURATION",
        default="2m",
        show_default=True,
        help="For each server to start and list its tools.",
    ),
    json_option,
)


def server_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Selection(NamedTuple):
    targets: Targets
    disabled: set[str] | None
    """In a whole servers file, the ones that are switched off. None if servers were named."""

    def part_of(self, locked: Mapping[str, Tools]) -> dict[str, Tools]:
        """The locked servers that this selection speaks for."""
        if self.disabled is None:
            return {name: tools for name, tools in locked.items() if name in self.targets}
        return {name: tools for name, tools in locked.items() if name not in self.disabled}


def select(
    server: Sequence[str],
    config: Path | None,
    names: Sequence[str],
    headers: Sequence[str],
    unnamed: str = UNNAMED,
) -> Selection:
    if bool(server) == bool(config):
        raise click.UsageError("Give a URL, or an mcpServers file, or -- and a command.")
    alone = server[0] if len(server) == 1 else ""
    is_url = re.match("https?://", alone, re.IGNORECASE)
    if headers and not is_url:
        raise click.UsageError("--header goes with a URL.")
    if config or (not is_url and alone.lower().endswith((".json", ".jsonc", ".json5", ".toml"))):
        return _from_file(config or Path(alone), names)
    if len(names) > 1:
        raise click.UsageError("One server has one --name.")
    address = Address(alone, dict(map(_header, headers)), name=names[0] if names else "")
    target = address if is_url else Command(server)
    return Selection({names[0] if names else unnamed: lambda: target}, None)


def _from_file(path: Path, names: Sequence[str]) -> Selection:
    file = ServersFile(path)
    if unknown := [name for name in names if name not in file.names]:
        raise ValueError(f"{path} has no server {unknown[0]!r}. It has {', '.join(file.names)}.")
    disabled = set(filter(file.is_disabled, file.names))
    chosen = names or [name for name in file.names if name not in disabled]
    if not chosen:
        raise ValueError(f"Every server in {path} is disabled. Pick one with --name.")
    targets = {name: partial(file.target, name) for name in chosen}
    return Selection(targets, None if names else disabled)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise click.UsageError("Write --header as 'NAME: VALUE'.")
    return name.strip(), expand(value, {}).strip()


def show_differences(found: Sequence[LockDifference]) -> None:
    for severity, group in groupby(found, lambda difference: difference.severity):
        click.secho(severity.capitalize(), bold=True)
        for difference in group:
            say(f"  {subject(difference.server, difference.tool)}: {difference.message}")


def show_failures(failed: Mapping[str, str]) -> None:
    for name, why in failed.items():
        say(f"Error: {'' if name == UNNAMED else f'{name}: '}{why}", err=True)


def subject(server: str, tool: str | None) -> str:
    if tool is None:
        return server
    return tool if server == UNNAMED else f"{server}/{tool}"


def size(servers: Mapping[str, Tools]) -> str:
    counts = (sum(map(len, servers.values())), "tool"), (len(servers), "server")
    return " of ".join(f"{n} {noun}{'' if n == 1 else 's'}" for n, noun in counts)
