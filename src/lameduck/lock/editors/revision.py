"""Wraps or unwraps the servers of one file, and proves the result before it is saved."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lameduck.lock.editors.edits import Edit, Editor, applied
from lameduck.lock.editors.entries import ServerEntry, command_line, entries_in, is_toml, parse
from lameduck.lock.editors.layout import Layout, Where
from lameduck.lock.editors.proxy_line import proxy_line
from lameduck.lock.editors.unwrapping import unwrap
from lameduck.wire.login.token_file import proxy_name

Rewrite = Callable[[ServerEntry, Editor], None]
_ODD = "it is written in a way that cannot be changed and changed back"


@dataclass
class Revision:
    path: Path
    before: str
    entries: list[ServerEntry]
    edits: dict[Where, list[Edit]] = field(default_factory=dict)
    """Of the entries that change."""
    reasons: dict[Where, str] = field(default_factory=dict)
    """Why others are left alone."""

    @property
    def after(self) -> str:
        return self._with(self.edits)

    def _with(self, chosen: Collection[Where]) -> str:
        return applied(self.before, [edit for where in chosen for edit in self.edits[where]])

    def keep_sound(self, chosen: Sequence[Where], *, reversible: bool) -> None:
        """Leave alone each entry whose edits would spoil the file, or could not be taken back."""
        if not chosen or self._is_sound(chosen, reversible):
            return
        if len(chosen) == 1:
            del self.edits[chosen[0]]
            self.reasons[chosen[0]] = _ODD
            return
        half = len(chosen) // 2
        self.keep_sound(chosen[:half], reversible=reversible)
        self.keep_sound(chosen[half:], reversible=reversible)

    def _is_sound(self, chosen: Sequence[Where], reversible: bool) -> bool:
        wanted = set(chosen)
        try:
            after = self._with(chosen)
            after.encode()
            back = _draft(self.path, after, unwrap, lambda entry: entry.where in wanted)
            return not reversible or back.after == self.before
        except ValueError:
            return False


def revise(path: Path, text: str, rewrite: Rewrite, names: Collection[str] = ()) -> Revision:
    def is_picked(entry: ServerEntry) -> bool:
        return not names or entry.name in names or proxy_name(entry.name) in names

    revision = _draft(path, text, rewrite, is_picked)
    entries = {entry.where: entry for entry in revision.entries}
    wrapped = {where for where in revision.edits if is_wrapped(entries[where])}
    revision.keep_sound([w for w in revision.edits if w not in wrapped], reversible=True)
    revision.keep_sound(list(wrapped), reversible=False)
    return revision


def is_wrapped(entry: ServerEntry) -> bool:
    line = command_line(entry)
    return bool(line and proxy_line(line.words))


def _draft(
    path: Path, text: str, rewrite: Rewrite, is_picked: Callable[[ServerEntry], bool]
) -> Revision:
    document = parse(text, path) if text.strip("\ufeff \t\r\n") else {}
    revision = Revision(path, text, list(filter(is_picked, entries_in(document))))
    if not revision.entries:
        return revision
    layout = Layout(text, [entry.where for entry in revision.entries], toml=is_toml(path))
    for entry in revision.entries:
        editor = Editor(layout)
        try:
            rewrite(entry, editor)
        except (LookupError, ValueError) as error:
            revision.reasons[entry.where] = _ODD if isinstance(error, LookupError) else str(error)
        else:
            if editor.edits:
                revision.edits[entry.where] = editor.edits
    return revision
