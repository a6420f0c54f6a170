"""``lameduck check``"""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lameduck.cli import locking
from lameduck.cli.common import ServerCommand, now, print_json, say, store_option
from lameduck.core.evidence import scopes
from lameduck.core.standing import EVERY, Standing
from lameduck.core.times import micros, show_time
from lameduck.lock.lock_file import UNNAMED, read_lock
from lameduck.lock.report import LockDifference, Sunset, differences, in_order, sunset
from lameduck.lock.surveys import Surveyed, visit

if TYPE_CHECKING:
    from lameduck.operator.overview import StandingView


@click.command(cls=ServerCommand)
@locking.server_options
@click.option(
    "--sunset-within",
    "window",
    type=locking.duration,
    metavar="DURATION",
    help="Also fail if a tool's cutoff or deadline is this near, such as 30d.",
)
@click.option("--strict", is_flag=True, help="Also fail on a behaviour-changing change.")
@store_option
def command(
    server: tuple[str, ...],
    config: Path | None,
    names: tuple[str, ...],
    headers: tuple[str, ...],
    path: Path,
    timeout: int,
    as_json: bool,
    window: int | None,
    strict: bool,
    store: str | None,
) -> None:
    """Compare an MCP server's contracts with the lock file.

    Exits with 1 on a breaking change, and with 2 if a server could not be checked.

    \b
    lameduck check -- uvx mcp-server-git
    lameduck check --strict --sunset-within 30d .mcp.json
    lameduck check --sunset-within 30d      # the models that the store has used
    """
    recorded, models = ({}, []) if window is None else _recorded(store, now() + window)
    if window is not None and not (server or config or names or headers):
        if as_json:
            ok = not any(one.due for one in models)
            print_json({"ok": ok, "changes": [], "sunsets": models, "errors": {}})
        else:
            _show([], models, "the store's models")
        sys.exit(int(any(one.due for one in models)))
    if not path.exists():
        raise ValueError(f"There is no {path}. Make one with lameduck lock.")
    locked = read_lock(path)
    unnamed = next(iter(locked)) if len(locked) == 1 else UNNAMED
    selection = locking.select(server, config, names, headers, unnamed)
    if selection.disabled is None and (unlocked := selection.targets.keys() - locked.keys()):
        has = ", ".join(locked) or "none"
        raise ValueError(f"{path} has no server {min(unlocked)!r}. Use --name with one of: {has}.")
    seen, failed = visit(selection.targets, timeout)

    before = {name: t for name, t in selection.part_of(locked).items() if name not in failed}
    today = {name: one.tools for name, one in seen.items()}
    found = in_order(differences(before, today))
    stated = [
        (name, tool, standing)
        for name, one in seen.items()
        for tool, standing in one.standings.items()
        if tool is None or tool in one.tools or tool in before.get(name, ())
    ]
    until = None if window is None else now() + window
    ends = (sunset(*one, until) for one in [*stated, *_applying(recorded, seen)])
    sunsets = list(dict.fromkeys(filter(None, ends))) + models

    failing = ("breaking", "behaviour-changing") if strict else ("breaking",)
    no = any(one.severity in failing for one in found) or any(one.due for one in sunsets)
    if as_json:
        ok = not (no or failed)
        print_json({"ok": ok, "changes": found, "sunsets": sunsets, "errors": failed})
    elif seen:
        _show(found, sunsets, locking.size(today))
    locking.show_failures(failed)
    sys.exit(2 if failed else int(no))


def _recorded(location: str | None, until: int) -> tuple[dict[str, Standing], list[Sunset]]:
    """What `lameduck retire` recorded. CI often has no store, and none is made for it."""
    from lameduck.api.stores import locate
    from lameduck.operator.operator import Operator

    place = str(locate(location))
    if location is None and "://" not in place and not Path(place).expanduser().exists():
        return {}, []
    with Operator(place) as operator:
        models = [view for view in operator.limits() if view.capability.startswith("model/")]
        return operator._imposed_on_all(), [
            _end_of(view, until) for view in models if view.deadline
        ]


def _end_of(model: "StandingView", until: int) -> Sunset:
    assert model.deadline is not None
    message = f"The model ends at {show_time(model.deadline)}."
    due = micros(model.deadline) <= until
    return Sunset(model.capability, None, due, message, None, model.deadline, model.successor)


def _applying(
    recorded: Mapping[str, Standing], seen: Mapping[str, Surveyed]
) -> Iterator[tuple[str, str | None, Standing]]:
    for server, one in seen.items():
        for scope in scopes(f"{server}/{EVERY}"):
            if scope in recorded:
                yield server, None, recorded[scope]
        for tool in one.tools:
            if standing := recorded.get(f"{server}/{tool}"):
                yield server, tool, standing


def _show(found: list[LockDifference], sunsets: list[Sunset], size: str) -> None:
    locking.show_differences(found)
    for due, heading in (True, "Ending soon"), (False, "Ending"):
        if listed := [one for one in sunsets if one.due is due]:
            click.secho(heading, bold=True)
            for one in listed:
                say(f"  {locking.subject(one.server, one.tool)}: {one.message}")
    counts = [f"{n} {severity}" for severity, n in Counter(d.severity for d in found).items()]
    if due_soon := sum(one.due for one in sunsets):
        counts.append(f"{due_soon} ending soon")
    advice = " To accept the changes, run lameduck lock." if found else ""
    say(f"Checked {size}: {', '.join(counts) or 'no changes'}.{advice}")
