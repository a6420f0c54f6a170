import os
import shlex
import shutil
from pathlib import Path
from tempfile import mkdtemp

import click

from lameduck.cli.common import say


@click.command()
@click.option("--keep", is_flag=True, help="Keep the demo's store, to try other commands on.")
@click.option("--console", is_flag=True, help="Then serve the console on it, until Ctrl-C.")
def command(keep: bool, console: bool) -> None:
    """Watch an agent lose its tools, without a guard and with one.

    It takes a few seconds, in a temporary folder. Your own store is not touched.
    """
    from lameduck.cli.serving import check_extra, serve
    from lameduck.demo.stage import staged
    from lameduck.demo.story import SCENES, BillsStory

    if console:
        check_extra()
    folder = Path(mkdtemp(prefix="lameduck-demo-"))
    try:
        with staged(folder) as stage:
            BillsStory(stage).tell()
        if console:
            say()
            say("Adding a few made-up hours of other work, for the console to show.")
            say()
            stage.add_a_day()
            os.environ["LAMEDUCK_HOME"] = str(folder)  # So that it signs with the demo's key.
            serve(str(stage.store), "127.0.0.1", 0, trusting=None)
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    say()
    if keep:
        say("Look inside:")
        say(f"  lameduck show {SCENES[-1].run} --receipts --store {shlex.quote(str(stage.store))}")
    elif not console:
        say("Look inside:          lameduck demo --console  (or --keep, for other commands)")
        say("Guard your editor:    lameduck wrap")
