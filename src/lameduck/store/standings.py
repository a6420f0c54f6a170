"""What is remembered of each capability. Whoever changes it has locked the capability's chain."""

import os
from collections.abc import Sequence

from msgspec import json

from lameduck.core.evidence import Evidence
from lameduck.core.receipts import capability_chain
from lameduck.core.relatives import family_of, is_about
from lameduck.core.standing import EVERY
from lameduck.store import demand
from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_encode = json.Encoder().encode
_decode = json.Decoder(Evidence).decode
_PUT_HISTORY = upsert(
    "capabilities", ["name", "caller", "answered", "samples"], key=["name", "caller"]
)
_PUT_STANDING = upsert(
    "standings",
    ["caller", "capability", "source", "evidence"],
    key=["caller", "capability", "source"],
)


def revision(tx: Tx, *, recent: bool = False) -> str:
    """Changes whenever a standing does, other than in its counts and times.

    ``recent`` presumes that it is the one that this process last saw.
    """
    likely = tx.hinted_revision() if recent else None
    row = tx.presume(likely, "SELECT value FROM meta WHERE name = 'revision'")
    if row:
        tx.saw_revision(row[0])
    return str(row and row[0])


def revise(tx: Tx) -> None:
    # Random, not counted: a number that was read and rolled back could come again.
    new = os.urandom(8).hex()
    tx.lock("~revision")  # Last in the order of locks.
    tx.do("UPDATE meta SET value = ? WHERE name = 'revision'", new)
    tx.saw_revision(new)
    tx.on_commit.append(tx.database.note_revision)


def of_caller(tx: Tx, caller: str) -> list[Evidence]:
    sql = "SELECT evidence FROM standings WHERE caller IN (?, ?, ?)"
    return _applying(tx.all(sql, caller, family_of(caller), EVERY), caller)


def _applying(rows: list[tuple[bytes]], caller: str) -> list[Evidence]:
    found = (_decode(body) for (body,) in rows)
    return [one for one in found if one.caller == EVERY or is_about(one, caller)]


def of_callers_like(tx: Tx, prefix: str, source: str) -> list[Evidence]:
    """Of those whose names go on from ``prefix`` in hexadecimal digits."""
    rows = tx.all(
        "SELECT evidence FROM standings WHERE caller >= ? AND caller < ?"
        " AND substr(source, 1, CAST(? AS int)) = ?",
        *(prefix, f"{prefix}g", len(source), str(source)),
    )
    return [_decode(body) for (body,) in rows]


def of_capability(tx: Tx, capability: str, caller: str | None = None) -> list[Evidence]:
    """What applies to one caller under exactly this name; with None, to any caller."""
    sql = "SELECT evidence FROM standings WHERE capability = ?"
    if caller is None:
        return [_decode(body) for (body,) in tx.all(sql, capability)]
    rows = tx.all(f"{sql} AND caller IN (?, ?, ?)", capability, caller, family_of(caller), EVERY)
    return _applying(rows, caller)


def locked(tx: Tx, capability: str, caller: str) -> dict[tuple[str, str], Evidence]:
    """`of_capability`, by caller and source. It locks, so a transaction reads it once."""
    known = tx.locked_standings.setdefault(capability, {})
    if caller not in known:
        tx.lock(capability_chain(capability))
        rows = of_capability(tx, capability, caller)
        known[caller] = {(one.caller, one.standing.source): one for one in rows}
    return known[caller].copy()


def names_among(tx: Tx, names: Sequence[str], caller: str) -> list[str]:
    """Those of ``names`` under which something may apply to a caller."""
    rows = tx.all(
        "SELECT DISTINCT capability FROM standings"
        f" WHERE caller IN (?, ?, ?) AND capability IN ({', '.join('?' * len(names))})",
        *(caller, family_of(caller), EVERY, *names),
    )
    return sorted(name for (name,) in rows)


def names_under(tx: Tx, prefix: str) -> list[str]:
    sql = (
        "SELECT DISTINCT capability FROM standings WHERE substr(capability, 1, CAST(? AS int)) = ?"
    )
    return sorted(name for (name,) in tx.all(sql, len(prefix), prefix))


def get(tx: Tx, caller: str, capability: str, source: str) -> Evidence | None:
    sql = "SELECT evidence FROM standings WHERE caller = ? AND capability = ? AND source = ?"
    body = tx.value(sql, caller, capability, str(source))
    return None if body is None else _decode(body)


def put(tx: Tx, evidence: Evidence) -> None:
    source = str(evidence.standing.source)
    tx.do(_PUT_STANDING, evidence.caller, evidence.capability, source, _encode(evidence))
    for caller, known in tx.locked_standings.get(evidence.capability, {}).items():
        if evidence.caller in (caller, EVERY) or is_about(evidence, caller):
            known[evidence.caller, source] = evidence
    if evidence.standing.rationed and evidence.caller != EVERY:
        demand.note(tx, evidence.capability, evidence.caller)


def delete(tx: Tx, evidence: Evidence) -> None:
    sql = "DELETE FROM standings WHERE caller = ? AND capability = ? AND source = ?"
    tx.do(sql, evidence.caller, evidence.capability, str(evidence.standing.source))
    tx.locked_standings.pop(evidence.capability, None)


def history(tx: Tx, capability: str, caller: str) -> tuple[int | None, list[int]]:
    """When a call last got an answer, and what the latest steps cost."""
    sql = "SELECT answered, samples FROM capabilities WHERE name = ? AND caller = ?"
    answered, samples = tx.one(sql, capability, caller) or (None, None)
    return answered, json.decode(samples) if samples else []


def mention(tx: Tx, capability: str, caller: str) -> None:
    """Make a name known, so that an operator's command does not take it for a typo."""
    sql = "INSERT INTO capabilities (name, caller) VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.do_last((capability, caller), sql, capability, caller)


def mentioned(tx: Tx, caller: str) -> list[str]:
    return [name for (name,) in tx.all("SELECT name FROM capabilities WHERE caller = ?", caller)]


def put_history(
    tx: Tx, capability: str, caller: str, answered: int | None, samples: list[int]
) -> None:
    row = (capability, caller, answered, _encode(samples))
    tx.do_last((capability, caller, "history"), _PUT_HISTORY, *row)


def put_model_ends(tx: Tx, source: str, ends: dict[str, int], *, replacing: bool) -> None:
    tx.lock("~model_ends", shared=not replacing)
    if replacing:
        tx.do("DELETE FROM model_ends WHERE source = ?", source)
    sql = upsert("model_ends", ["capability", "source", "deadline"], key=["capability", "source"])
    for capability, deadline in ends.items():
        tx.do(sql, capability, source, deadline)


def used_model_ends(tx: Tx, caller: str | None) -> list[tuple[str, str, int, int | None]]:
    """(capability, source, deadline, when it last answered), the earliest deadline first."""
    return tx.all(
        "SELECT e.capability, e.source, e.deadline, max(c.answered) FROM model_ends e"
        " JOIN capabilities c ON c.name = e.capability WHERE c.caller = coalesce(?, c.caller)"
        " GROUP BY e.capability, e.source, e.deadline ORDER BY e.deadline",
        caller,
    )
