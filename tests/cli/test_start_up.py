"""The list of commands is made without loading them."""

import subprocess
import sys

import click

from lameduck.cli import main


def test_help_loads_no_command_and_gives_each_its_own_summary():
    command = [sys.executable, "-X", "importtime", "-m", "lameduck", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "lameduck.errors" in shown.stderr and "lameduck.store" not in shown.stderr

    context = click.Context(main)
    quick, loaded = context.make_formatter(), context.make_formatter()
    main.format_commands(context, quick)
    click.Group.format_commands(main, context, loaded)
    assert quick.getvalue() == loaded.getvalue()
