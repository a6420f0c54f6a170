"""What `wrap` and `unwrap` share: finding the files, showing what would change, and asking."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import click

from lameduck.cli.common import counted, say
from lameduck.core.masks import masked
from lameduck.lock.editors.entries import ServerEntry, command_line
from lameduck.lock.editors.places import ClientFile, client_files, is_in_git
from lameduck.lock.editors.proxy_line import proxy_line
from lameduck.lock.editors.revision import Revision, Rewrite, revise
from lameduck.lock.servers_file import read_text
from lameduck.wire.login.token_file import proxy_name
from lameduck.wire.saving import save_over

F = TypeVar("F", bound=Callable[..., Any])

_TRIES = 3
_HOST = re.compile(r"https?://(?:[^/]*@)?([\w.:\[\]-]+)(?:[/?#]|$)", re.IGNORECASE)
_OPTIONS = (
    click.argument("paths", nargs=-1, metavar="[FILE]...", type=click.Path(path_type=Path)),
    click.option("--name", "names", multiple=True, help="Only this server."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask."),
    click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing."),
)


def file_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Rewriting:
    """One run of either command. `verb` is its name."""

    def __init__(self, verb: str, rewrite: Rewrite, names: Sequence[str]) -> None:
        self._verb, self._rewrite, self._names = verb, rewrite, names
        self._revisions: list[Revision] = []
        self.failed = False

    def show(self, paths: Sequence[Path]) -> int:
        """Returns how many servers would change."""
        named = {os.path.realpath(path): ClientFile("", path) for path in paths}
        for file in named.values() or client_files():
            try:
                revision = self._revise(file.path)
                if paths and not (revision.entries or self._names):
                    raise ValueError(f"{file.path} lists no MCP servers.")
            except ValueError as error:
                self._fail(str(error))
                continue
            if revision.edits and (why := self._hindrance(file)):
                revision.reasons |= dict.fromkeys(revision.edits, why)
                revision.edits.clear()
            if revision.entries:
                self._revisions.append(revision)
                self._show(file, revision)
        listed = [entry.name for one in self._revisions for entry in one.entries]
        if unknown := set(self._names) - {*listed, *map(proxy_name, listed)}:
            raise ValueError(f"No file lists a server named {min(unknown)!r}.")
        if not (listed or paths):
            say("No client lists an MCP server for you or this folder. You can name its file.")
        elif listed and not self._count:
            say(f"Nothing to {self._verb}.")
        return self._count

    def agreed(self, *, yes: bool, dry_run: bool) -> bool:
        if dry_run:
            say(f"Would {self._verb} {counted(self._count, 'server')}. Nothing was changed.")
            return False
        try:
            if yes or click.confirm(f"{self._verb.capitalize()} {counted(self._count, 'server')}?"):
                return True
        except click.Abort:
            say()
        say("Nothing was changed. With --yes, it does not ask.")
        sys.exit(1)

    def save(self) -> int:
        """Returns how many servers did change."""
        saved = 0
        for shown in filter(lambda revision: revision.edits, self._revisions):
            try:
                self._save(shown)
                saved += len(shown.edits)
            except OSError as error:
                self._fail(f"Cannot write {shown.path}: {error.strerror}. It is as it was.")
            except ValueError as error:
                self._fail(str(error))
        return saved

    @property
    def _count(self) -> int:
        return sum(len(revision.edits) for revision in self._revisions)

    def _revise(self, path: Path) -> Revision:
        return revise(path, read_text(path, "utf-8"), self._rewrite, self._names)

    def _save(self, shown: Revision) -> None:
        """A client may have saved its own state in the file while the user was reading."""
        now = shown
        for _ in range(_TRIES):
            if save_over(now.path, now.after.encode(), expected=now.before.encode()):
                return
            now = self._revise(shown.path)
            if now.edits.keys() != shown.edits.keys():
                break
        raise ValueError(f"{shown.path} changed meanwhile, and was left alone. Try again.")

    def _hindrance(self, file: ClientFile) -> str | None:
        status = file.path.stat()
        if not (os.access(file.path, os.W_OK) and status.st_mode & 0o222):
            return "the file is read-only"
        if status.st_nlink > 1:
            return "the file has a hard link, which saving would break"
        if self._verb == "wrap" and file.in_project and is_in_git(file.path):
            return "the file is in git, and would get this machine's paths. Name it to wrap it"
        return None

    def _show(self, file: ClientFile, revision: Revision) -> None:
        say(f"{file.path}  ({file.client})" if file.client else str(file.path))
        width = min(max(len(entry.name) for entry in revision.entries), 24)
        for entry in revision.entries:
            if entry.where in revision.reasons:
                action, detail = "skip", f"{revision.reasons[entry.where]}."
            elif entry.where in revision.edits:
                action, detail = self._verb, _summary(entry)
            else:
                action, detail = (
                    "keep",
                    "already wrapped" if self._verb == "wrap" else "not wrapped",
                )
            project = f"  (in {entry.project})" if entry.project else ""
            say(f"  {action:6}  {entry.name:{width}}  {detail}{project}".rstrip())
        say()

    def _fail(self, why: str) -> None:
        say(f"Error: {why}", err=True)
        self.failed = True


def _summary(entry: ServerEntry) -> str:
    """Its program or its host. An argument or a path may be a secret that no rule can tell."""
    if not (line := command_line(entry)):
        host = _HOST.match(entry.fields[entry.url_key or ""])
        return host[1] if host else "a URL"
    words = proxy.command if (proxy := proxy_line(line.words)) else line.words
    return masked(PureWindowsPath(str(words[0])).name.partition(" ")[0]) if words else "a URL"
