"""The routes and tools that are served, and who has called those that are being retired."""

from collections.abc import Iterable

from msgspec import json

from lameduck.core.evidence import Evidence
from lameduck.core.standing import EVERY, Source
from lameduck.store import standings, tallies
from lameduck.store.database import Tx
from lameduck.store.sql import insert, upsert

_COUNT = (
    f"{insert('callers', ['capability', 'caller', 'calls', 'refused', 'first', 'last'])}"
    " ON CONFLICT (capability, caller) DO UPDATE SET calls = callers.calls + 1,"
    " refused = callers.refused + excluded.refused, last = excluded.last"
)


def served(tx: Tx) -> set[str]:
    return {name for (name,) in tx.all("SELECT capability FROM served")}


def add_served(tx: Tx, names: Iterable[str]) -> None:
    for name in sorted(names):
        tx.do("INSERT INTO served (capability) VALUES (?) ON CONFLICT DO NOTHING", name)
        standings.mention(tx, name, EVERY)


def imposed(tx: Tx) -> list[Evidence]:
    """What operators and notices have set, for any caller, without the counts against quotas."""
    rows = tx.all(
        "SELECT evidence FROM standings WHERE source <> ? AND substr(source, 1, 6) IN (?, ?)",
        *(f"{Source.OPERATOR}:used", Source.OPERATOR[:6], Source.NOTICE[:6]),
    )
    return [json.decode(body, type=Evidence) for (body,) in rows]


def announce(tx: Tx, capability: str, now: int) -> None:
    """A new retirement starts a new list of callers."""
    tx.do(upsert("announcements", ["capability", "at"], key=["capability"]), capability, now)
    tx.do("DELETE FROM callers WHERE capability = ?", capability)
    tx.do("DELETE FROM tallies WHERE contract = ?", _tally(capability))


def announced(tx: Tx) -> dict[str, int]:
    return dict(tx.all("SELECT capability, at FROM announcements"))


def announced_at(tx: Tx, capability: str) -> int | None:
    at: int | None = tx.value("SELECT at FROM announcements WHERE capability = ?", capability)
    return at


def is_known(tx: Tx, caller: str, names: list[str]) -> bool:
    """Whether the caller was admitted under one of these names, or an operator has named them."""
    sql = f"SELECT 1 FROM capabilities WHERE caller = ? AND name IN ({', '.join('?' * len(names))})"
    return bool(tx.all(sql, caller, *names))


def count(tx: Tx, capability: str, caller: str, now: int, *, refused: bool) -> None:
    tx.lock(f"~caller:{capability}:{caller}")
    tx.do(_COUNT, capability, caller, 1, int(refused), now, now)
    tallies.add(tx, _tally(capability), "rejected" if refused else "resumed", now)


def latest(tx: Tx, capability: str, limit: int) -> list[tuple[str, int, int, int, int]]:
    """(caller, calls, refused, first, last)."""
    return tx.all(
        "SELECT caller, calls, refused, first, last FROM callers WHERE capability = ?"
        " ORDER BY last DESC, caller LIMIT ?",
        *(capability, limit),
    )


def total(tx: Tx, capability: str) -> int:
    return int(tx.value("SELECT count(*) FROM callers WHERE capability = ?", capability))


def series(tx: Tx, capability: str, span: int, since: int) -> list[tuple[int, int, int]]:
    """(start, calls, refused) of each period that had a call."""
    found = tallies.series(tx, _tally(capability), span, since)
    return [(start, one.resumed + one.rejected, one.rejected) for start, one in found]


def _tally(capability: str) -> str:
    """No contract has such a name."""
    return f"calls:{capability}"
