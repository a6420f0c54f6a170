"""Options and output that the commands share."""

import time
from collections.abc import Iterable, Sequence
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


def say(text: str = "", *, err: bool = False) -> None:
    """Print one line, whatever control characters users' text in it holds."""
    click.echo(printable(text), err=err)


def print_json(value: object) -> None:
    import json

    from msgspec import to_builtins

    click.echo(json.dumps(to_builtins(value, str_keys=True), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never cut, so that an id can be copied from them."""
    from rich.cells import cell_len

    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    for number, row in enumerate([[heading.upper() for heading in headings], *cells]):
        padded = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        click.secho("  ".join(padded).rstrip(), bold=number == 0 or None)
