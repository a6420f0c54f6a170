"""Where the default store and the signing key live."""

import os
from pathlib import Path


def home() -> Path:
    if folder := os.environ.get("LAMEDUCK_HOME"):
        return Path(folder).expanduser()
    from platformdirs import user_data_path

    return user_data_path("lameduck", appauthor=False)


def make_private_folder(folder: Path) -> None:
    """Make a folder and its missing parents, each for its owner alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
