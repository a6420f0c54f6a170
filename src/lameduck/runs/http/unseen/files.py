"""Notes the files that a write step changes, from Python's audit events.

Logs, caches, locks and temporary files are no effect: making them again repeats nothing.
"""

import os
import re
import sys
from pathlib import PurePath
from traceback import walk_stack
from typing import Any

from lameduck.runs.admission import Unseen
from lameduck.runs.http.unseen import caches, noting

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_OF_PROCESSES = ("os.kill", "os.killpg", "os.posix_spawn", "os.spawn", "os.startfile")
_ALLOWS_FOR_A_FOLDER = frozenset({"FileExistsError", "exists", "is_dir", "isdir"})
_EVENTS = frozenset(
    {
        *("open", "os.link", "os.remove", "os.rename", "os.symlink", "os.truncate"),
        *("os.mkdir", "os.rmdir", *_OF_PROCESSES),
        *("shutil.rmtree", "tempfile.mkdtemp", "tempfile.mkstemp"),
        *("sqlite3.connect", "sqlite3.connect/handle"),
    }
)
_CACHE_FILE = re.compile(
    r"(?i)(?:.*[._-])?(?:cache|token|tokencache|credentials|cookies)(?:\.\w+){0,2}|.*\.(?:lock|pid)"
)
_STREAMS = re.compile(r"/dev/(?:null|tty|stdout|stderr|fd/[12])|(?i:.*\\nul)")


def on_event(event: str, details: tuple[Any, ...]) -> None:
    """Python calls it for every `id()` and `import` too, so it turns those away at once."""
    if event not in _EVENTS or (event == "open" and not details[2] & _WRITES):
        return
    if event in _OF_PROCESSES:
        if details[-1] != 0 and (unseen := noting.blank()):  # Signal 0 only asks if it lives.
            noting.note(unseen, "started or signalled a process")
    # A descriptor was opened by its name before.
    elif not isinstance(details[0], int) and (unseen := noting.blank()):
        try:
            _see(unseen, event, details)
        except (OSError, TypeError, ValueError):  # An error here would fail the user's call.
            unseen.effect = "changed a file"


def _see(unseen: Unseen, event: str, details: tuple[Any, ...]) -> None:
    if event == "sqlite3.connect/handle":
        unseen.handles |= {id(details[0])}
        return
    path = caches.full(details[0])
    if event == "sqlite3.connect":
        caches.opening(unseen, "sqlite3", path)
    elif event.startswith("tempfile."):
        if os.path.dirname(path) == caches.temporary_folder():
            unseen.scratch.add(path)
        elif event == "tempfile.mkdtemp" and not _is_no_effect(unseen, path):
            unseen.created.add(path)
    elif event == "open":
        _opened(unseen, path, appends=bool(details[2] & os.O_APPEND))
    elif event == "os.mkdir":
        if not (_may_be_there() or caches.is_in_a_cache(os.path.join(path, "file"))):
            _opened(unseen, path)
    elif event == "os.truncate":
        _changed(unseen, path)
    elif event in ("os.link", "os.symlink"):
        _opened(unseen, caches.full(details[1]))
    elif event == "os.rename":
        _removed(unseen, path)
        _opened(unseen, caches.full(details[1]))
    elif event == "shutil.rmtree" or not noting.is_inside("shutil.", "tempfile."):
        _removed(unseen, path)
    else:  # A part of a tree that was noted whole, or a file that was copied away or is temporary.
        unseen.created.discard(path)


def _may_be_there() -> bool:
    """Whether the code that makes a folder allows for its being there, and so can run again."""
    for frame, _ in walk_stack(sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("lameduck", "os", "pathlib"):
            allows_for_it = not _ALLOWS_FOR_A_FOLDER.isdisjoint(frame.f_code.co_names)
            return allows_for_it or package == "tempfile"  # Its folders have their own event.
        if package != "lameduck" and frame.f_locals.get("exist_ok"):
            return True
    return False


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
    if caches.is_in_a_cache(path):
        return True
    return bool(_CACHE_FILE.fullmatch(file.name) and not appends) or noting.is_harmless()
