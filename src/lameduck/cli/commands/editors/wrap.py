"""``lameduck wrap``"""

import shlex
import sys
from pathlib import Path

import click

from lameduck.cli.common import counted, say, store_option
from lameduck.cli.rewriting import Rewriting, file_options
from lameduck.lock.editors.launcher import launcher
from lameduck.lock.editors.wrapping import Wrapper


@click.command()
@file_options
@click.option(
    "--lock",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Hold the servers' calls to this lock file, wherever they are started.",
)
@store_option
def command(
    paths: tuple[Path, ...],
    names: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    lock: Path | None,
    store: str | None,
) -> None:
    """Put the proxy in front of your editors' MCP servers.

    With no FILE it finds those of Claude Code and Desktop, Cursor, VS Code, Windsurf, Zed, Codex,
    Gemini CLI and opencode. It shows what would change, and asks. `lameduck unwrap` undoes it.

    \b
    lameduck wrap
    lameduck wrap --name git .mcp.json
    """
    start = launcher(store)
    if lock:
        start.words.extend(["--lock", str(lock.absolute())])
    rewriting = Rewriting("wrap", Wrapper(start.words, named=bool(names)), names)
    if rewriting.show(paths):
        say("Each will be started through:")
        say(f"  {shlex.join(start.words)} --name NAME ...")
        if rewriting.agreed(yes=yes, dry_run=dry_run):
            start.save()
            if saved := rewriting.save():
                say(f"Wrapped {counted(saved, 'server')}. Restart your clients.")
                say("`lameduck status` shows what needs you, and `lameduck unwrap` undoes this.")
    elif not dry_run and all(path.exists() for path in start.private):
        start.save()  # The store's password may have changed.
    sys.exit(2 if rewriting.failed else 0)
