"""Refusals in a row. Whoever changes a caller's has taken `lock`, and revises the standings."""

from msgspec import json

from lameduck.core.streaks import FORGOTTEN_AFTER, MOST_KEPT, Streak
from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_decode = json.Decoder(Streak).decode
_PUT = upsert("streaks", ["caller", "subject", "last", "streak"], key=["caller", "subject"])


def lock(tx: Tx, caller: str) -> None:
    tx.lock(f"streaks:{caller}")


def of_caller(tx: Tx, caller: str) -> dict[str, Streak]:
    rows = tx.all("SELECT subject, streak FROM streaks WHERE caller = ?", caller)
    return {subject: _decode(body) for subject, body in rows}


def subjects(tx: Tx, caller: str) -> list[str]:
    return [name for (name,) in tx.all("SELECT subject FROM streaks WHERE caller = ?", caller)]


def put(tx: Tx, caller: str, subject: str, streak: Streak) -> None:
    tx.do(_PUT, caller, subject, streak.last, json.encode(streak))


def delete(tx: Tx, caller: str, subject: str) -> None:
    tx.do("DELETE FROM streaks WHERE caller = ? AND subject = ?", caller, subject)


def keep_latest(tx: Tx, caller: str) -> None:
    latest = "SELECT subject FROM streaks WHERE caller = ? ORDER BY last DESC, subject DESC LIMIT ?"
    sql = f"DELETE FROM streaks WHERE caller = ? AND subject NOT IN ({latest})"
    tx.do(sql, caller, caller, MOST_KEPT)


def sweep(tx: Tx, now: int) -> None:
    tx.do("DELETE FROM streaks WHERE last < ?", now - FORGOTTEN_AFTER)
