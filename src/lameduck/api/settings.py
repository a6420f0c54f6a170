"""Finds `lameduck.toml`. With no such file, nothing more is imported."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lameduck.api.settings_file import Settings

FILE_NAME = "lameduck.toml"


def find_settings(
    path: str | os.PathLike[str] | None = None, *, wary: bool = False
) -> "Settings | None":
    """The settings in `path`, else in `$LAMEDUCK_SETTINGS`, else in the working folder, if any.

    ``wary`` is for the proxy, which an editor starts in whatever folder has been opened.
    """
    named = path or os.environ.get("LAMEDUCK_SETTINGS")
    if not named and not os.path.exists(FILE_NAME):
        return None
    from lameduck.api.settings_file import read_settings

    return read_settings(Path(named or FILE_NAME).absolute(), named=bool(named), wary=wary)
