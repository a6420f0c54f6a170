"""What runs have reserved of each quota, and which quotas have been drawn on lately.

Both are kept with each change, so that a step need not read other runs or unchanged standings.
Whoever changes a run's reservations has locked its chain, or a total could be lowered twice.
"""

from collections.abc import Callable
from typing import NamedTuple

from lameduck.core.receipts import capability_chain
from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_MINE = "SELECT calls FROM reservations WHERE capability = ? AND caller = ? AND run = ?"
_UNDER = "capability = ? AND caller = coalesce(?, caller)"
_NEVER = 2**63 - 1
_PUT_RESERVATION = upsert(
    "reservations",
    ["capability", "run", "caller", "owner", "calls"],
    key=["capability", "run", "caller"],
)

Count = Callable[[Tx, str, str, str | None], int]
"""A way to count what is reserved of a quota, given its name, the run that asks and the caller."""


class ChangeCursor(NamedTuple):
    """How far changes have been seen."""

    cache: object
    """It is replaced if the database may have crashed, after which stamps can come again."""
    horizon: int
    beyond: set[tuple[str, int]]
    """The stamps seen that were not yet behind the horizon."""


def note(tx: Tx, capability: str, caller: str) -> None:
    """Say that a quota's count has changed."""
    if tx.stamped != (capability, caller):
        _stamp(tx, capability, caller, 0, "")


def reserve(tx: Tx, capability: str, run: str, caller: str, owner: str, calls: int) -> None:
    _stamp(tx, capability, caller, calls, f"- coalesce(({_MINE}), 0)", capability, caller, run)
    tx.do(_PUT_RESERVATION, capability, run, caller, owner, calls)
    for total in tx.most_reserved.keys() & {(capability, caller), (capability, None)}:
        tx.most_reserved[total] += calls


def _stamp(tx: Tx, capability: str, caller: str, calls: int, less: str, *values: object) -> None:
    tx.lock(capability_chain(capability))
    tx.stamped = (capability, caller)
    tx.do(
        "INSERT INTO demand (capability, caller, reserved, stamp)"
        f" VALUES (?, ?, ?, {tx.database.stamp}) ON CONFLICT (capability, caller)"
        f" DO UPDATE SET reserved = demand.reserved + excluded.reserved {less}, stamp = CASE"
        " WHEN excluded.stamp > demand.stamp THEN excluded.stamp ELSE demand.stamp + 1 END",
        *(capability, caller, calls, *values),
    )


def unreserve(tx: Tx, run: str) -> None:
    """It leaves no stamp, since more room cannot stop anything."""
    sql = "SELECT capability, caller, calls FROM reservations WHERE run = ? AND calls > 0"
    for capability, caller, calls in sorted(tx.all(sql, run)):
        tx.lock(capability_chain(capability))
        sql = "UPDATE demand SET reserved = reserved - ? WHERE capability = ? AND caller = ?"
        tx.do(sql, calls, capability, caller)
    tx.do("DELETE FROM reservations WHERE run = ?", run)


def at_most(tx: Tx, capability: str, run: str, caller: str | None) -> int:
    """No less than `of_others`. All the steps that share a transaction read it once."""
    if (capability, caller) not in tx.most_reserved:
        tx.lock(capability_chain(capability))
        total = tx.value(_total(caller), capability, caller)
        tx.most_reserved[capability, caller] = int(total or 0)
    return tx.most_reserved[capability, caller]


def of_others(tx: Tx, capability: str, run: str, caller: str | None) -> int:
    """Other runs' unspent needs: one caller's, or with None everyone's."""
    [(everyones, own)] = tx.all(
        f"SELECT ({_total(caller)}),"
        f" (SELECT sum(calls) FROM reservations WHERE {_under(caller)} AND run = ?)",
        *(capability, caller, capability, caller, run),
    )
    return int(everyones or 0) - int(own or 0)


def of_living_others(tx: Tx, capability: str, run: str, caller: str | None) -> int:
    sql = f"SELECT owner, calls FROM reservations WHERE {_UNDER} AND run <> ?"
    rows = tx.all(sql, capability, caller, run)
    return sum(calls for owner, calls in rows if tx.alive(owner))


def _total(caller: str | None) -> str:
    return f"SELECT sum(reserved) FROM demand WHERE {_under(caller)}"


def _under(caller: str | None) -> str:
    return _UNDER if caller is None else "capability = ? AND caller = ?"


def changed(tx: Tx, caller: str, mark: ChangeCursor | None) -> tuple[set[str] | None, ChangeCursor]:
    """The caller's quotas that were stamped since ``mark``; None if that cannot be told."""
    tx.stamped = None
    mark = mark if mark and mark.cache is tx.cache else None
    stamps: dict[str, int] = dict(
        tx.all(
            f"SELECT '', {tx.database.horizon} UNION ALL"
            " SELECT capability, stamp FROM demand WHERE caller = ? AND stamp >= ?",
            *(caller, mark.horizon if mark else _NEVER),
        )
    )
    new = ChangeCursor(tx.cache, stamps.pop(""), set(stamps.items()))
    return {name for name, _ in new.beyond - mark.beyond} if mark else None, new
