"""The command line. Exit codes: 0 fine, 1 the answer is no, 2 misuse."""

import re
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import click

from lameduck.core.codes import Code
from lameduck.errors import LameduckError, Refused

_HERE = Path(__file__).parent
_DOCSTRING = re.compile(r'(?ms)^def command\(.*?"""(.*?)"""')


def _files() -> dict[str, Path]:
    """Each command is a file under `commands`, or in a folder there."""
    return {file.stem: file for file in _HERE.glob("commands/**/[!_]*.py")}


def _summary(file: Path) -> str:
    """Read from its source, since importing every command would load all of Lameduck."""
    found = _DOCSTRING.search(file.read_text(encoding="utf-8"))
    return found[1] if found else ""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_files())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (file := _files().get(cmd_name)):
            return None
        module = ".".join([__name__, *file.relative_to(_HERE).with_suffix("").parts])
        command: click.Command = import_module(module).command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = [click.Command(name, help=_summary(file)) for name, file in _files().items()]
        click.Group(commands=listed).format_commands(ctx, formatter)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if close := get_close_matches(args[0], names, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, TextIOWrapper):  # A run's id may be in any script.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (LameduckError, ValueError) as error:
            from lameduck.core.masks import printable

            refused = isinstance(error, Refused) and error.code != Code.NOT_FOUND
            click.echo(f"Error: {printable(getattr(error, 'message', str(error)))}", err=True)
            sys.exit(1 if refused else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lameduck")
def main() -> None:
    """Keep an agent's unfinished work safe when its tools change.

    \b
    lameduck demo     see it work
    lameduck wrap     guard your editors' MCP servers
    lameduck status   what needs you
    """
