"""Options and output that the commands share."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import click

from lameduck.core.masks import printable
from lameduck.core.times import parse_time

store_option = click.option(
    "--store",
    metavar="PATH|URL",
    help="The store. Default: $LAMEDUCK_STORE, lameduck.toml, then your data folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def now() -> int:
    return time.time_ns() // 1000


class Time(click.ParamType[datetime]):
    """``now``, ``+2h``, or an ISO time with its zone."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parse_time(value, now())
        except ValueError as error:
            self.fail(str(error), param, ctx)


class ServerCommand(click.Command):
    """A command that ends in a server's command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        separated = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if separated:
                raise
            advice = "If it is the server's, put -- before the server's command."
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


def say(text: str = "", *, err: bool = False) -> None:
    """Print one line, whatever control characters users' text in it holds."""
    click.echo(printable(text), err=err)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_json(value: object) -> None:
    """An iterator among a dict's values is written as a list, one item at a time."""
    import json

    from msgspec import to_builtins

    def text(item: object, indent: int | None = None) -> str:
        return json.dumps(to_builtins(item, str_keys=True), indent=indent)

    fields = value if isinstance(value, dict) else {}
    lists = {name: items for name, items in fields.items() if isinstance(items, Iterator)}
    if not lists:
        click.echo(text(value, 2))
        return
    write = sys.stdout.write
    write(text({name: item for name, item in fields.items() if name not in lists}, 2)[:-2])
    for name, items in lists.items():
        write(f",\n  {text(name)}: [")
        for number, item in enumerate(items):
            write(f"{',' if number else ''}\n    {text(item)}")
        write("\n  ]")
    click.echo("\n}")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never cut, so that an id can be copied from them."""
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(headings, *cells, strict=True)]
    for number, row in enumerate([[heading.upper() for heading in headings], *cells]):
        padded = (
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        )
        click.secho("  ".join(padded).rstrip(), bold=number == 0 or None)
