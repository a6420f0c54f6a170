"""Keeps a fork from cutting in two an import that another thread makes for Lameduck.

Much is imported on first use. A child would wait for good for a module that was half loaded.
"""

import sys
import threading
import time

_PATIENCE = 5.0
_PACKAGES = {
    *sys.stdlib_module_names,
    *("lameduck", "cryptography", "http_sf", "joserfc", "jsonschema_rs", "opentelemetry"),
    *("platformdirs", "psycopg", "pydantic", "rich"),
}
"""Not a program's own modules, whose import may be all of its life."""


def await_other_threads() -> None:
    give_up = time.monotonic() + _PATIENCE
    while _is_under_way() and time.monotonic() < give_up:
        time.sleep(0.001)


def _is_under_way() -> bool:
    """Python has no public way to ask."""
    locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    return any(
        getattr(lock(), "owner", None) not in (None, threading.get_ident())
        for name, lock in locks.copy().items()
        if name.partition(".")[0] in _PACKAGES
    )
