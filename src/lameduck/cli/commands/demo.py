import shlex
import shutil
from pathlib import Path
from tempfile import mkdtemp

import click

from lameduck.cli.common import say


@click.command()
@click.option("--keep", is_flag=True, help="Keep the demo's store, to try other commands on.")
def command(keep: bool) -> None:
    """Watch an agent lose its tools, without a guard and with one.

    It takes a few seconds, in a temporary folder. Your own store is not touched.
    """
    from lameduck.demo.stage import staged
    from lameduck.demo.story import SCENES, Story

    folder = Path(mkdtemp(prefix="lameduck-demo-"))
    try:
        with staged(folder) as stage:
            Story(stage).tell()
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    say()
    if keep:
        say("Look inside:")
        say(f"  lameduck show {SCENES[-1].run} --receipts --store {shlex.quote(str(stage.store))}")
    else:
        say("Look inside:          lameduck demo --keep")
        say("Guard an MCP server:  lameduck proxy --name git -- uvx mcp-server-git")
