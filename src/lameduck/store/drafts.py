"""Drafts. Whoever changes one has locked its chain."""

from msgspec.structs import astuple

from lameduck.core.drafts.draft import COMPLETE, Held, Status, draft_chain
from lameduck.core.steps import State
from lameduck.store import sql, steps
from lameduck.store.database import Tx

_INLINE = 8000
"""Bytes of a payload that stand in the draft's row, which each change of status rewrites whole."""
_APART = "FROM payloads WHERE part = 'draft' AND key = '' AND chain ="
_DEFAULTS = "FROM payloads WHERE part = 'defaults' AND chain = ?"
_PAYLOAD = f"coalesce((SELECT body {_APART} '{draft_chain('')}' || id), payload)"
_SELECT = sql.select("drafts", [*Held.__struct_fields__[:-1], _PAYLOAD])
_PUT_APART = sql.insert("payloads", ["chain", "key", "part", "body"])
_INSERT = sql.insert("drafts", Held.__struct_fields__)


def get(tx: Tx, draft: str) -> Held | None:
    row = tx.one(f"{_SELECT} WHERE id = ?", draft)
    return Held(*row) if row else None


def lock(tx: Tx, draft: str) -> None:
    """Before its contract, where a transaction locks both."""
    tx.lock(draft_chain(draft))


def locked(tx: Tx, draft: str) -> Held | None:
    lock(tx, draft)
    return get(tx, draft)


def insert(tx: Tx, held: Held) -> None:
    tx.do(_INSERT, *astuple(held)[:-1], _inline(tx, held))


def _inline(tx: Tx, held: Held) -> bytes:
    if len(held.payload) <= _INLINE:
        return held.payload
    tx.do(_PUT_APART, draft_chain(held.id), "", "draft", held.payload)
    return b""


def rewrite(tx: Tx, held: Held) -> None:
    tx.do(f"DELETE {_APART} ?", draft_chain(held.id))
    tx.do(
        "UPDATE drafts SET contract = ?, status = ?, updated = ?, promised = ?, exported = ?,"
        " migrations = ?, payload = ? WHERE id = ?",
        *(held.contract, held.status, held.updated, held.promised, held.exported),
        *(held.migrations, _inline(tx, held), held.id),
    )


def with_defaults(tx: Tx, draft: str, digest: str) -> bytes | None:
    """The payload of this ``digest``, with the defaults that its first completion was given."""
    body: bytes | None = tx.value(
        f"SELECT body {_DEFAULTS} AND key = ?", draft_chain(draft), digest
    )
    return body


def keep_defaults(tx: Tx, draft: str, digest: str, body: bytes) -> None:
    if locked(tx, draft):
        tx.do(f"DELETE {_DEFAULTS}", draft_chain(draft))
        tx.do(_PUT_APART, draft_chain(draft), digest, "defaults", body)


def set_status(tx: Tx, held: Held, status: str, now: int) -> None:
    held.status, held.updated = str(status), now
    tx.do("UPDATE drafts SET status = ?, updated = ? WHERE id = ?", held.status, now, held.id)


def ids(tx: Tx, contract: str, status: str, after: str = "", limit: int = 1000) -> list[str]:
    """A page of the drafts in one stored status, oldest first."""
    # With `status = ?`, Postgres may walk the primary key in search of a rare status.
    rows = tx.all(
        "SELECT id FROM drafts WHERE contract = ? AND (status, id) > (?, ?) AND status <= ?"
        " ORDER BY status, id LIMIT ?",
        *(contract, str(status), after, str(status), limit),
    )
    return [draft for (draft,) in rows]


def several(tx: Tx, drafts: list[str]) -> list[Held]:
    if not drafts:
        return []
    query = f"{_SELECT} WHERE id IN ({', '.join('?' * len(drafts))}) ORDER BY id"
    return [Held(*row) for row in tx.all(query, *drafts)]


def completing(tx: Tx, contract: str) -> dict[str, Status]:
    """The drafts whose completion has begun and has no outcome: under way, or unknown."""
    found: dict[str, Status] = {}
    while page := ids(tx, contract, Status.COMPLETING, max(found, default="")):
        found |= {draft: completion(tx, draft) for draft in page}
    return found


def completion(tx: Tx, draft: str) -> Status:
    """A completion that has begun is unknown once it can get no outcome."""
    step = steps.get(tx, draft_chain(draft), COMPLETE)
    under_way = step and step.state == State.STARTED and tx.alive(step.owner)
    return Status.COMPLETING if under_way else Status.UNKNOWN


def last_promise(tx: Tx, contract: str) -> int | None:
    promised: int | None = tx.value(
        "SELECT promised FROM drafts WHERE contract = ? AND promised IS NOT NULL"
        " AND status <> 'completed' ORDER BY promised DESC LIMIT 1",
        contract,
    )
    return promised


def keep_original(tx: Tx, held: Held, now: int) -> None:
    row = (held.id, held.migrations, held.contract, now, held.payload)
    tx.do(sql.insert("originals", ["draft", "seq", "contract", "migrated", "payload"]), *row)


def originals(tx: Tx, draft: str) -> list[tuple[str, int, bytes]]:
    """(contract, when it was migrated, payload), oldest first."""
    query = "SELECT contract, migrated, payload FROM originals WHERE draft = ? ORDER BY seq"
    return tx.all(query, draft)


def asked(tx: Tx, key: str) -> tuple[str, str] | None:
    """The request that first brought an idempotency key, and its draft."""
    tx.lock(f"key:{key}")
    return tx.one("SELECT request, draft FROM request_keys WHERE key = ?", key)


def remember(tx: Tx, key: str, request: str, draft: str) -> None:
    insertion = sql.insert("request_keys", ["key", "request", "draft"])
    tx.do(f"{insertion} ON CONFLICT DO NOTHING", key, request, draft)
