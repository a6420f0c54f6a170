"""How a client starts this Lameduck, whatever its PATH, environment and working folder."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from lameduck.api.stores import data_folder, locate
from lameduck.core.masks import masked
from lameduck.wire.saving import save_private

_TEMPORARY = re.compile(r"[/\\](archive-v\d+|\.cache[/\\]pipx|pipx[/\\]\.?cache)[/\\]", re.I)


class Launcher(NamedTuple):
    words: list[str]
    private: dict[Path, str]
    """The files that the words refer to, with what each is to hold."""

    def save(self) -> None:
        for path, text in self.private.items():
            try:
                save_private(path, text.encode())
            except OSError as error:
                raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def launcher(store: str | None) -> Launcher:
    if _TEMPORARY.search(sys.executable):
        raise ValueError(
            "This Lameduck is in a cache, and your servers would stop when that is cleared. "
            "Install it with `uv tool install` or `pipx install`, and wrap with that one."
        )
    if _needs_variables():
        raise ValueError(
            "This Lameduck is found only through PYTHONPATH or the like, which a client will not "
            "set. Install it with `uv tool install` or `pipx install`, and wrap with that one."
        )
    home, place, private = data_folder(), os.fspath(locate(store)), {}
    # -E and -P: a server's PYTHONPATH, or a file in the project, must not become the proxy's code.
    words = [sys.executable, "-E", "-P", "-m", "lameduck", "proxy", "--home", str(home)]
    if "://" in place:  # It may hold a password.
        file = home / "stores" / hashlib.sha256(masked(place).encode()).hexdigest()[:12]
        words += ["--store-file", str(file)]
        private[file] = place
    else:
        words += ["--store", os.path.abspath(os.path.expanduser(place))]
    if settings := os.environ.get("LAMEDUCK_SETTINGS"):
        words += ["--settings", os.path.abspath(settings)]
    return Launcher(words, private)


def _needs_variables() -> bool:
    helping = os.environ.keys() & {"PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE"}
    if not helping:
        return False
    env = {name: value for name, value in os.environ.items() if name not in helping}
    trial = [sys.executable, "-E", "-P", "-m", "lameduck", "proxy", "--help"]
    return subprocess.run(trial, env=env, capture_output=True).returncode != 0
