import os
import signal
import sys
import threading
from concurrent.futures import wait
from importlib import import_module
from typing import TYPE_CHECKING

import click

from lameduck.cli.common import counted, say
from lameduck.core.times import SECOND, span
from lameduck.errors import StoreError

if TYPE_CHECKING:
    from lameduck.api.guard import Guard
    from lameduck.api.jobs import Jobs
    from lameduck.jobs.passes import Resumed


@click.command()
@click.argument("app")
@click.option("--watch", is_flag=True, help="Keep making passes, until Ctrl-C or SIGTERM.")
@click.option("--every", default="2s", show_default=True, help="The pause between passes.")
@click.option(
    "--run",
    "ids",
    metavar="ID",
    multiple=True,
    help="Resume only this run, whatever it waits for, and even if it gave up.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each run.")
def command(app: str, watch: bool, every: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Resume the stopped jobs that can go on.

    APP names a module and the guard in it. The module is imported, which registers its jobs. One
    pass exits with 1 if a job failed or could not be resumed.

    \b
    lameduck resume app:guard
    lameduck resume app:guard --watch
    lameduck resume app:guard --run 2030-06-03
    """
    import asyncio

    from lameduck.api.adapters import jobs_of

    if watch and ids:
        raise click.UsageError("--run makes one try, so it does not go with --watch.")
    pause = span(every, "--every", zero=False) / SECOND
    jobs, printer = jobs_of(_guard(app)), _Printer(as_json)
    _stop_on_signals(jobs)
    with asyncio.Runner() as runner:
        if watch:
            say(f"Watching {counted(len(jobs.registered), 'job')} of {app}.", err=True)
        while not jobs.stopping.done():
            try:
                jobs.resume(ids, printer.tell, runner)
            except StoreError as error:
                if not watch:
                    raise
                say(f"Error: {error} Trying again.", err=True)
            if not watch:
                break
            wait([jobs.stopping], pause)
    if not (watch or printer.told or as_json):
        say("No job can go on now.")
    sys.exit(1 if printer.troubled and not watch else 0)


class _Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json, self._skipped = as_json, set[tuple[str, str | None]]()
        self.told = self.troubled = False

    def tell(self, one: "Resumed") -> None:
        from msgspec import json

        self.told = True
        self.troubled = self.troubled or one.state in ("failed", "skipped")
        if one.state == "skipped":  # Each pass finds it again.
            if (one.run, one.reason) in self._skipped:
                return
            self._skipped.add((one.run, one.reason))
        if self._as_json:
            fields = {"run": one.run, "job": one.job, "state": one.state, "reason": one.reason}
            click.echo(json.encode(fields))
        else:
            say(f"{one.job} {one.run}: {one.state}. {one.reason or ''}".rstrip())


def _guard(app: str) -> "Guard":
    from lameduck.api.guard import Guard

    place, colon, name = app.rpartition(":")
    if not colon:
        place, name = app, "guard"
    folder, module_name = os.path.split(place.removesuffix(".py"))
    if not (module_name.strip(".") == module_name and module_name and name):
        raise click.UsageError(f"Name a module and its guard, as in app:guard, not {app!r}.")
    sys.path.insert(0, os.path.abspath(folder))
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ValueError(f"There is no module {module_name!r} in {sys.path[0]}.") from None
    guard = getattr(module, name, None)
    if not isinstance(guard, Guard):
        others = [f"{place}:{key}" for key, one in vars(module).items() if isinstance(one, Guard)]
        advice = f"Did you mean {others[0]}?" if others else "Make one at the top of the module."
        raise ValueError(f"{module_name} has no lameduck.Guard named {name!r}. {advice}")
    return guard


def _stop_on_signals(jobs: "Jobs") -> None:
    """The first stops at a safe point, and the second at once."""

    def stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        # In a thread, since the code that was interrupted may hold the future's locks.
        threading.Thread(target=ask_to_stop).start()

    def ask_to_stop() -> None:
        jobs.stopping.set_result(None)
        say("Stopping at the next safe point. Another signal stops at once.", err=True)

    signals = (signal.SIGTERM, signal.SIGINT)
    for number in signals:
        signal.signal(number, stop)
