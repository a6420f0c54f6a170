"""Leases, as granted and as held."""

from typing import NamedTuple

from msgspec import json

from lameduck.core.leases import HeldLease
from lameduck.store.database import Tx
from lameduck.store.sql import insert, select


class Promise(NamedTuple):
    id: str
    capability: str
    part: str
    caller: str
    calls: int
    until: int


_SELECT = select("leases", Promise._fields)


def open_at(tx: Tx, now: int) -> list[Promise]:
    return [Promise(*row) for row in tx.all(f"{_SELECT} WHERE until > ?", now)]


def of(tx: Tx, lease: str, caller: str, now: int) -> list[Promise]:
    sql = f"{_SELECT} WHERE id = ? AND caller = ? AND until > ?"
    return [Promise(*row) for row in tx.all(sql, lease, caller, now)]


def put(tx: Tx, promise: Promise) -> None:
    tx.do(
        f"{insert('leases', Promise._fields)} ON CONFLICT (id, capability, part)"
        " DO UPDATE SET calls = excluded.calls, until = excluded.until",
        *promise,
    )


def delete(tx: Tx, promise: Promise) -> None:
    tx.do("DELETE FROM leases WHERE id = ? AND capability = ? AND part = ?", *promise[:3])


def sweep(tx: Tx, capability: str, now: int) -> None:
    tx.do("DELETE FROM leases WHERE until <= ? AND capability = ?", now, capability)


def held(tx: Tx, run: str) -> dict[str, dict[str, HeldLease]]:
    rows = tx.all("SELECT grp, body FROM held_leases WHERE run = ?", run)
    return {group: json.decode(body, type=dict[str, HeldLease]) for group, body in rows}


def hold(tx: Tx, run: str, group: str, leases: dict[str, HeldLease]) -> None:
    tx.do("DELETE FROM held_leases WHERE run = ? AND grp = ?", run, group)
    if leases:
        tx.do(insert("held_leases", ["run", "grp", "body"]), run, group, json.encode(leases))
