"""``lameduck unwrap``"""

import sys
from pathlib import Path

import click

from lameduck.cli.common import counted, say
from lameduck.cli.rewriting import Rewriting, file_options
from lameduck.lock.editors.unwrapping import unwrap


@click.command()
@file_options
def command(paths: tuple[Path, ...], names: tuple[str, ...], yes: bool, dry_run: bool) -> None:
    """Take out what `lameduck wrap` put in. Your own edits since then stay.

    \b
    lameduck unwrap
    lameduck unwrap --name git .mcp.json
    """
    rewriting = Rewriting("unwrap", unwrap, names)
    agreed = rewriting.show(paths) and rewriting.agreed(yes=yes, dry_run=dry_run)
    if agreed and (saved := rewriting.save()):
        say(f"Unwrapped {counted(saved, 'server')}. Restart your clients.")
    sys.exit(2 if rewriting.failed else 0)
