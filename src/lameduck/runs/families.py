"""Families: runs whose ids start alike and that are one piece of an engine's work."""

from collections.abc import Iterable
from typing import NamedTuple

from lameduck.capabilities.access import Access
from lameduck.effects.flow import Flow, transact
from lameduck.store import runs
from lameduck.store.database import Mode, Tx


class Past(NamedTuple):
    depends: set[str]
    """The capabilities that a run of the family was admitted to."""
    may_have_run: bool
    """This store has no record of the run, and may not be the one that other workers write to."""


def past(access: Access, family: str, run: str, capabilities: Iterable[str]) -> Flow[Past]:
    def read(tx: Tx) -> Past:
        depends = {name for name in capabilities if runs.family_depends(tx, family, name)}
        return Past(depends, tx.database.serial and runs.get(tx, run) is None)

    return transact(access.store, Mode.READ, read)
