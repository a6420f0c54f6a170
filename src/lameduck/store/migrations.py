"""The store's format, and upgrading it. Folder N under ``schema`` takes format N - 1 to N.

A process of an earlier release that has the store open goes on working through an upgrade, so that
a fleet can be replaced one process at a time. Format 1 is read by position. So a later format may
add tables and indexes, but no column to a table of format 1.
"""

import os
import re
from pathlib import Path

from lameduck.errors import StoreError
from lameduck.store.database import Tx

VERSION = 2
_SCHEMA = Path(__file__).with_name("schema")


def version(tx: Tx) -> int:
    """The store's format, or 0 if it has no tables yet."""
    if not tx.has_table("meta"):
        return 0
    found = int(tx.value("SELECT value FROM meta WHERE name = 'version'") or 0)
    if found > VERSION:
        raise StoreError(
            f"The store {tx.database.name} was written by a newer Lameduck "
            f"(format {found}; this one reads up to {VERSION}). Upgrade Lameduck."
        )
    return found


def migrate(tx: Tx) -> None:
    """Bring the store up to date, whole or not at all. Several processes may try at once."""
    tx.lock("schema")
    for number in range(version(tx) + 1, VERSION + 1):
        if number == 1:
            tx.make_room()
        for file in sorted((_SCHEMA / str(number)).glob("*.sql")):
            for statement in re.sub("--.*", "", file.read_text(encoding="utf-8")).split(";"):
                if statement.strip():
                    tx.do(tx.database.translate(statement))
        if number == 1:
            for name in ("id", "revision", "version"):
                tx.do("INSERT INTO meta (name, value) VALUES (?, ?)", name, os.urandom(8).hex())
        tx.do("UPDATE meta SET value = ? WHERE name = 'version'", str(number))


def store_id(tx: Tx) -> str:
    return str(tx.value("SELECT value FROM meta WHERE name = 'id'"))
