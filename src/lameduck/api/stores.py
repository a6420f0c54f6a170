"""Which store is meant."""

import os
from pathlib import Path

from lameduck.api.settings import find_settings
from lameduck.store.home import home
from lameduck.store.home import make_private_folder as make_private_folder
from lameduck.store.store import Store

Location = str | os.PathLike[str]


def data_folder() -> Path:
    """``$LAMEDUCK_HOME``, else the user's own."""
    return home().absolute()


def locate(store: Location | None = None) -> Location:
    """The argument, else ``$LAMEDUCK_STORE``, else the settings' store, else the user's own."""
    if store is not None:
        return store
    if named := os.environ.get("LAMEDUCK_STORE"):
        return named
    settings = find_settings()
    return (settings and settings.store) or home() / "lameduck.db"


def open_store(store: Location | Store | None = None, *, create: bool = True) -> Store:
    if isinstance(store, Store):
        return store
    return Store(locate(store), create=create, shared=True)
