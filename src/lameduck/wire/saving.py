"""Replaces a file whole or not at all, wherever the process is killed."""

import glob
import os
import stat
import tempfile
from pathlib import Path

from lameduck.api.stores import make_private_folder

_SUFFIX = ".lameduck-new"


def save_over(path: Path, data: bytes, *, expected: bytes) -> bool:
    """Keeps links to it, its mode and its owner. False if it no longer holds `expected`."""
    target = path.resolve()
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.*{_SUFFIX}"):
        leftover.unlink(missing_ok=True)
    old = target.stat()
    draft = _draft(target, data)
    try:
        new = draft.stat()
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
        draft.chmod(stat.S_IMODE(old.st_mode))
        if target.read_bytes() != expected:
            return False
        draft.replace(target)
        return True
    finally:
        draft.unlink(missing_ok=True)


def save_private(path: Path, data: bytes) -> None:
    """For its owner alone, as are the folders that have to be made."""
    make_private_folder(path.parent)
    _draft(path, data).replace(path)


def _draft(target: Path, data: bytes) -> Path:
    descriptor, name = tempfile.mkstemp(_SUFFIX, f".{target.name}.", target.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)
