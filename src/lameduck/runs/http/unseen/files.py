"""Notes the files that a write step changes, from Python's audit events.

Logs, caches, locks and temporary files are no effect: making them again repeats nothing.
"""

import os
import re
import sys
from pathlib import PurePath
from typing import Any

from lameduck.runs.admission import Unseen
from lameduck.runs.http.unseen import noting

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_EVENTS = frozenset(
    {
        *("open", "os.link", "os.remove", "os.rename", "os.symlink", "os.truncate"),
        *("shutil.rmtree", "tempfile.mkdtemp", "tempfile.mkstemp"),
    }
)
_CACHE_FOLDER = re.compile(r"(?i)__pycache__|(?:.*[._-])?caches?")
_CACHE_FILE = re.compile(
    r"(?i)(?:.*[._-])?(?:cache|token|tokencache|credentials|cookies)(?:\.\w+){0,2}|.*\.(?:lock|pid)"
)
_STREAMS = re.compile(r"/dev/(?:null|tty|stdout|stderr|fd/[12])|(?i:.*\\nul)")


def on_event(event: str, details: tuple[Any, ...]) -> None:
    """Python calls it for every `id()` and `import` too, so it turns those away at once."""
    if event not in _EVENTS or (event == "open" and not details[2] & _WRITES):
        return
    # A descriptor was opened by its name before.
    if not isinstance(details[0], int) and (unseen := noting.blank()):
        try:
            _see(unseen, event, details)
        except (OSError, TypeError, ValueError):  # An error here would fail the user's call.
            unseen.effect = "changed a file"


def _see(unseen: Unseen, event: str, details: tuple[Any, ...]) -> None:
    path = _full(details[0])
    if event.startswith("tempfile."):
        if os.path.dirname(path) == _temporary_folder():
            unseen.scratch.add(path)
        elif event == "tempfile.mkdtemp" and not _is_no_effect(unseen, path):
            unseen.created.add(path)
    elif event == "open":
        _opened(unseen, path, appends=bool(details[2] & os.O_APPEND))
    elif event == "os.truncate":
        _changed(unseen, path)
    elif event in ("os.link", "os.symlink"):
        _opened(unseen, _full(details[1]))
    elif event == "os.rename":
        _removed(unseen, path)
        _opened(unseen, _full(details[1]))
    elif event == "shutil.rmtree" or not noting.is_inside("shutil.", "tempfile."):
        _removed(unseen, path)
    else:  # A part of a tree that was noted whole, or a file that was copied away or is temporary.
        unseen.created.discard(path)


def _opened(unseen: Unseen, path: str, *, appends: bool = False) -> None:
    if path in unseen.created or _is_no_effect(unseen, path, appends=appends):
        return
    if not os.path.lexists(path):
        unseen.created.add(path)
    elif not os.path.isdir(path):  # As a file that has no name is opened.
        unseen.effect = f"wrote to {path}"


def _removed(unseen: Unseen, path: str) -> None:
    if path in unseen.created:
        unseen.created -= {one for one in set(unseen.created) if PurePath(one).is_relative_to(path)}
    elif os.path.lexists(path):
        _changed(unseen, path)


def _changed(unseen: Unseen, path: str) -> None:
    if path not in unseen.created and not _is_no_effect(unseen, path):
        unseen.effect = f"changed {path}"


def _is_no_effect(unseen: Unseen, path: str, *, appends: bool = False) -> bool:
    file = PurePath(path)
    if _STREAMS.fullmatch(path) or not unseen.scratch.isdisjoint(map(str, (file, *file.parents))):
        return True
    # The program itself may live beneath a cache.
    around = [PurePath(os.getcwd()), PurePath(_temporary_folder() or os.sep)]
    folders = [one for one in file.parents if not any(it.is_relative_to(one) for it in around)]
    if any(_CACHE_FOLDER.fullmatch(folder.name) for folder in folders):
        return True
    return bool(_CACHE_FILE.fullmatch(file.name) and not appends) or noting.is_harmless()


def _temporary_folder() -> str | None:
    """Asking `tempfile` for it could write a file."""
    folder = getattr(sys.modules.get("tempfile"), "tempdir", None)
    return _full(folder) if folder else None


def _full(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))
