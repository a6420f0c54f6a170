"""What the proxy remembers: holds and baselines."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple

from lameduck.core.mcp.proxied import Baseline
from lameduck.core.outcomes import TABLE, Outcome
from lameduck.core.receipts import run_chain
from lameduck.core.steps import Step
from lameduck.core.times import DAY, HOUR, MINUTE
from lameduck.store import run_tables, runs, streaks
from lameduck.store.database import Tx
from lameduck.store.sql import insert, select, upsert

OF_PROCESS = "proxy-process@"
"""Before an owner, in place of a run: baselines that last as long as that owner."""
_IS_OF_PROCESS = f"substr(run, 1, {len(OF_PROCESS)}) = '{OF_PROCESS}'"

Counted = Literal["calls", "refused", "repeats_prevented", "lost_answers", "losses", "restarts"]
COUNTS_KEPT = 400 * DAY
PERHAPS_SEEN_FOR = 30 * MINUTE
"""How long a write is held whose client may or may not have waited for the answer."""


class Hold(NamedTuple):
    chain: str
    key: str
    until: int
    state: str
    owner: str
    started: int
    sent_key: str | None = None
    task: str | None = None
    ended: int | None = None

    @property
    def perhaps_seen(self) -> bool:
        """Unlike a write that surely worked unseen, it is told only until its hold lapses."""
        return self.state == "done" and self.until - PERHAPS_SEEN_FOR == self.ended


_BASELINE = ("capability", *Baseline.__struct_fields__)
_BASELINES = select("relay_baselines", _BASELINE)
_PUT_BASELINE = upsert("relay_baselines", ["run", *_BASELINE], key=["run", "capability"])
_HOLD = insert("relay_holds", ["caller", "call", "chain", "key", "until", "sent_key"])
_HOLD_AGAIN = upsert(
    "relay_holds", ["caller", "call", "chain", "key", "until"], key=["caller", "call", "key"]
)
_COUNT = insert("relay_counts", ["hour", "server", "caller", "what", "number"]) + (
    " ON CONFLICT (hour, server, caller, what)"
    " DO UPDATE SET number = relay_counts.number + excluded.number"
)
_OF_STEP = "WHERE caller = ? AND call = ? AND key = ?"
_RELAYED = f"{runs.SELECT} WHERE id IN (SELECT run FROM relayed_runs)"
_HOLDS = (
    "SELECT h.chain, h.key, h.until, s.state, s.owner, s.started, h.sent_key, h.task, s.ended"
    " FROM relay_holds h JOIN steps s ON s.chain = h.chain AND s.key = h.key"
    " WHERE s.state IN ('started', 'unknown', 'done') AND h.caller = ?"
)


def about_call(tx: Tx, caller: str, run: str, capability: str, call: str) -> tuple[Baseline, bool]:
    """All that a call needs to know, in one query. The last is whether it may be held."""
    ((*baseline, held),) = tx.all(
        "SELECT b.served, b.began, b.called, b.told,"
        " coalesce((SELECT 1 FROM relay_holds WHERE caller = ? AND call = ? LIMIT 1),"
        " (SELECT 1 FROM similar_writes WHERE likeness = ? LIMIT 1)) FROM (SELECT 1) AS one"
        " LEFT JOIN relay_baselines b ON b.run = ? AND b.capability = ?",
        *(caller, call, call, run, capability),
    )
    return Baseline(*baseline), bool(held)


def holds(tx: Tx, caller: str, call: str | None = None) -> list[Hold]:
    """A caller's writes whose outcome it does not know: all, or those identical to one."""
    rows = tx.all(f"{_HOLDS} AND h.call = ?", caller, call) if call else tx.all(_HOLDS, caller)
    return [Hold(*row) for row in rows]


def held_keys(tx: Tx, caller: str, chain: str, now: int) -> list[str]:
    """Of a run's steps that are unknown or under way, and whose holds have not lapsed."""
    rows = tx.all(f"{_HOLDS} AND h.chain = ? AND h.until > ?", caller, chain, now)
    return [hold.key for hold in (Hold(*row) for row in rows) if hold.state != "done"]


def hold_of_task(tx: Tx, caller: str, task: str) -> Hold | None:
    row = tx.one(f"{_HOLDS} AND h.task = ?", caller, task)
    return Hold(*row) if row else None


def hold(
    tx: Tx, caller: str, call: str, chain: str, key: str, until: int, sent_key: str | None
) -> None:
    tx.do(_HOLD, caller, call, chain, key, until, sent_key)


def hold_until(tx: Tx, caller: str, step: Step, until: int) -> None:
    tx.do(_HOLD_AGAIN, caller, step.digest, step.chain, step.key, until)


def prolong(tx: Tx, caller: str, call: str, key: str) -> None:
    """By the least that `release_unless_prolonged` can tell."""
    tx.do(f"UPDATE relay_holds SET until = until + 1 {_OF_STEP}", caller, call, key)


def hold_for_task(tx: Tx, caller: str, step: Step, task: str) -> None:
    tx.do(f"UPDATE relay_holds SET task = ? {_OF_STEP}", task, caller, step.digest, step.key)


def release(tx: Tx, caller: str, call: str, key: str) -> None:
    tx.do(f"DELETE FROM relay_holds {_OF_STEP}", caller, call, key)


def release_unless_prolonged(tx: Tx, caller: str, step: Step, until: int) -> None:
    sql = f"DELETE FROM relay_holds {_OF_STEP} AND until = ?"
    tx.do(sql, caller, step.digest, step.key, until)


def shorten_unless_prolonged(tx: Tx, caller: str, step: Step, until: int) -> None:
    """Make it the hold of a write that was perhaps seen."""
    sql = f"UPDATE relay_holds SET until = ? {_OF_STEP} AND until = ?"
    tx.do(sql, (step.ended or 0) + PERHAPS_SEEN_FOR, caller, step.digest, step.key, until)


def baselines(tx: Tx, run: str) -> dict[str, Baseline]:
    rows = tx.all(f"{_BASELINES} WHERE run = ?", run)
    return {capability: Baseline(*rest) for capability, *rest in rows}


def put_baseline(tx: Tx, run: str, capability: str, baseline: Baseline) -> None:
    tx.do(_PUT_BASELINE, run, capability, *astuple(baseline))


def drop_baselines(tx: Tx, run: str) -> None:
    tx.do("DELETE FROM relay_baselines WHERE run = ?", run)


def drop_dead_baselines(tx: Tx) -> None:
    for (run,) in tx.all(f"SELECT DISTINCT run FROM relay_baselines WHERE {_IS_OF_PROCESS}"):
        if not tx.alive(run.removeprefix(OF_PROCESS)):
            drop_baselines(tx, run)


def definition(tx: Tx, contract: str) -> dict[str, Any] | None:
    body = tx.value("SELECT definition FROM relay_contracts WHERE digest = ?", contract)
    return json.loads(body) if body else None


def put_definition(tx: Tx, contract: str, tool: Mapping[str, Any]) -> None:
    if not tx.one("SELECT 1 FROM relay_contracts WHERE digest = ?", contract):
        body = json.dumps({key: tool[key] for key in tool if key not in ("icons", "_meta")})
        sql = (
            "INSERT INTO relay_contracts (digest, definition) VALUES (?, ?) ON CONFLICT DO NOTHING"
        )
        tx.do(sql, contract, body.encode())


def unfinished(tx: Tx, caller: str) -> list[runs.RunRow]:
    """A caller's unfinished runs, the latest first."""
    rows = tx.all(
        f"{runs.SELECT} WHERE state IN ('running', 'parked') AND caller = ? ORDER BY updated DESC",
        caller,
    )
    return [runs.RunRow(*row) for row in rows]


def open_runs(tx: Tx, limit: int) -> list[runs.RunRow]:
    """The unfinished runs of all proxies, the oldest first."""
    sql = f"{_RELAYED} AND state IN ('running', 'parked') ORDER BY updated LIMIT ?"
    return [runs.RunRow(*row) for row in tx.all(sql, limit)]


def old_runs(tx: Tx, before: int, kept: int, limit: int) -> list[str]:
    """Proxies' finished runs that are older than ``before``, or than the latest ``kept``.

    One that still has a hold stays until that is forgotten.
    """
    finished = "FROM relayed_runs JOIN runs ON id = run WHERE state = 'finished'"
    last = tx.value(f"SELECT updated {finished} ORDER BY updated DESC LIMIT 1 OFFSET ?", kept - 1)
    rows = tx.all(
        f"SELECT id {finished} AND updated < ? AND NOT EXISTS (SELECT 1 FROM relay_holds h"
        " WHERE h.caller = runs.caller AND h.chain = 'run:' || id) ORDER BY updated LIMIT ?",
        *(max(before, last or 0), limit),
    )
    return [run for (run,) in rows]


def drop_run(tx: Tx, run: str) -> None:
    """Without a trace: unlike a program, a proxy never asks for a run to be replayed."""
    run_tables.delete(tx, run, run_tables.TABLES)
    tx.do("DELETE FROM runs WHERE id = ?", run)
    tx.links.pop(run_chain(run), None)


def count(tx: Tx, server: str, caller: str, now: int, what: Counted, number: int = 1) -> None:
    tx.do(_COUNT, now - now % HOUR, server, caller, what, number)


def counts(tx: Tx, since: int) -> list[tuple[str, str, int]]:
    """(server, what, number), from the hour that begins at ``since``."""
    sql = "SELECT server, what, sum(number) FROM relay_counts WHERE hour >= ? GROUP BY server, what"
    return [(server, what, int(number)) for server, what, number in tx.all(sql, since)]


def changes_since(tx: Tx, since: int) -> list[tuple[str, int]]:
    rows = tx.all(
        "SELECT capability, count(*) FROM contract_changes WHERE previous <> '' AND seen >= ?"
        " GROUP BY capability",
        since,
    )
    return [(capability, number) for capability, number in rows]


def drop_steps(tx: Tx, chain: str, before: int) -> Counter[str]:
    """Drop old steps that have no hold. Returns how many of them were spent, per capability."""
    old = (
        "FROM steps WHERE chain = ? AND seq < ? AND state <> 'started'"
        " AND key NOT IN (SELECT key FROM relay_holds WHERE chain = ?)"
    )
    counting = f"SELECT capability, count(*) {old} AND state IN ('done', 'unknown')"
    spent = Counter[str](dict(tx.all(f"{counting} GROUP BY capability", chain, before, chain)))
    payloads = f"DELETE FROM payloads WHERE chain = ? AND key IN (SELECT key {old})"
    tx.do(payloads, chain, chain, before, chain)
    tx.do(f"DELETE {old}", chain, before, chain)
    return spent


def forget_lapsed(tx: Tx, caller: str, now: int) -> None:
    tx.do(
        "DELETE FROM relay_holds WHERE caller = ? AND NOT EXISTS (SELECT 1 FROM steps s WHERE"
        " s.chain = relay_holds.chain AND s.key = relay_holds.key"
        " AND (s.state = 'started' OR (s.state IN ('unknown', 'done') AND s.started > ?))"
        " AND NOT (s.state = 'done' AND relay_holds.until = s.ended + ? AND s.ended <= ?))",
        *(caller, now - TABLE[Outcome.UNSEEN].held_for, PERHAPS_SEEN_FOR, now - PERHAPS_SEEN_FOR),
    )


def claim_sweep(tx: Tx, now: int) -> bool:
    """True once in an hour, since a sweep goes through all callers."""
    hour = str(now // HOUR)
    if tx.value("SELECT value FROM meta WHERE name = 'swept'") == hour:
        return False
    tx.do(upsert("meta", ["name", "value"], key=["name"]), "swept", hour)
    return True


def sweep(tx: Tx, now: int) -> None:
    """Drop what only pruned runs needed."""
    for (caller,) in tx.all("SELECT DISTINCT caller FROM relay_holds"):
        forget_lapsed(tx, caller, now)
    streaks.sweep(tx, now)
    drop_dead_baselines(tx)
    tx.do("DELETE FROM relay_counts WHERE hour < ?", now - COUNTS_KEPT)
    tx.do(
        f"DELETE FROM relay_baselines WHERE NOT ({_IS_OF_PROCESS}) AND NOT EXISTS"
        " (SELECT 1 FROM runs r WHERE r.id = relay_baselines.run AND r.state <> 'pruned')"
    )
    used = " UNION ".join(
        f"SELECT {column} FROM relay_baselines WHERE {column} IS NOT NULL"
        for column in Baseline.__struct_fields__
    )
    used += " UNION SELECT previous FROM contract_changes"
    used += " UNION SELECT contract FROM contract_changes"
    tx.do(f"DELETE FROM relay_contracts WHERE digest NOT IN ({used})")
