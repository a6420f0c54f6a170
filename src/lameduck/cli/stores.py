"""Opening the store for a command."""

from pathlib import Path

import click

from lameduck.api.stores import locate
from lameduck.errors import StoreError
from lameduck.operator.operator import Operator

new_option = click.option(
    "--new", is_flag=True, help="NAME is right, although the store has never seen it."
)


def open_operator(store: str | None, *, create: bool = False) -> Operator:
    """It is closed when the command ends, by which time what it changed holds everywhere."""
    context = click.get_current_context()
    operator = context.with_resource(Operator(store, create=create))
    context.call_on_close(operator._let_mounts_see)
    return operator


def open_to_change(store: str | None, *, new: bool) -> Operator:
    """Only ``--new`` makes a store, since an empty one has seen no name."""
    if not new and (path := _missing(store)):
        raise StoreError(f"There is no store at {path}. To start one there, add --new.")
    return open_operator(store, create=new)


def not_made_yet(store: str | None) -> str | None:
    """The path of the usual store, if nothing has made it. A wrong ``--store`` stays an error."""
    return _missing(None) if store is None else None


def _missing(store: str | None) -> str | None:
    location = str(locate(store))
    if "://" in location:
        return None
    path = Path(location).expanduser().resolve()
    try:
        path.stat()
    except FileNotFoundError:
        return str(path)
    except OSError:
        pass  # Opening the store explains it.
    return None
