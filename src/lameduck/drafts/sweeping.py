"""What an operator does with all of a contract's drafts, a page at a time."""

import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import states
from lameduck.core.drafts.draft import UNFINISHED, Draft, Held, Status
from lameduck.core.drafts.mapping import FieldMap
from lameduck.core.drafts.reports import Migration
from lameduck.core.drafts.secret_fields import Secrets, leaves
from lameduck.core.drafts.states import Act
from lameduck.core.drafts.terms import Terms
from lameduck.drafts import editing, records
from lameduck.drafts.provider import Provider, locked_terms, refused, terms_of
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, drafts, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.values import payloads

if TYPE_CHECKING:
    from lameduck.core.drafts.shape import Shape

PAGE = 100


class _Moved(NamedTuple):
    payload: dict[str, Any]
    review: bool
    secrets: Secrets
    """What was secret stays so under any new name."""


_STORED = (*UNFINISHED, Status.COMPLETING, Status.COMPLETED)


def page(
    provider: Provider,
    name: str,
    wanted: Collection[Status],
    after: str,
    limit: int,
    *,
    masked: bool = False,
) -> Flow[tuple[list[Draft], str | None]]:
    """Drafts in any ``wanted`` status, oldest first, and the ``after`` of the next page, if any."""

    def body(tx: Tx, now: int) -> tuple[list[Draft], str | None]:
        terms = _with_drafts(terms_of(tx, name))
        stored = {one for one in _STORED if states.shown(one, terms.phase(now)) in wanted}
        stored |= {Status.COMPLETING} if Status.UNKNOWN in wanted else set()
        ids = _next(tx, name, stored if wanted else _STORED, after, limit + 1)
        rows = drafts.several(tx, ids[:limit])
        found = (records.view(tx, held, terms, now, masked=masked) for held in rows)
        more = ids[limit - 1] if len(ids) > limit else None
        return [draft for draft in found if not wanted or draft.status in wanted], more

    return provider._transact(Mode.READ, body)


def exported(provider: Provider, name: str, ids: list[str]) -> Flow[None]:
    def body(tx: Tx, now: int) -> None:
        first = sum(editing.mark_exported(tx, held, now) for held in _locked(tx, ids, name))
        tallies.add(tx, name, "exported", now, first)

    return provider._transact(Mode.WRITE, body)


def _with_drafts(terms: Terms) -> Terms:
    if terms.revision is None:
        raise ValueError(f"The application keeps the drafts of {terms.name} in its own tables.")
    return terms


def _locked(tx: Tx, ids: list[str], name: str) -> list[Held]:
    for draft in ids:
        drafts.lock(tx, draft)
    return [held for held in drafts.several(tx, ids) if held.contract == name]


def migrate(
    provider: Provider,
    name: str,
    to: str,
    *,
    fields: Mapping[str, str],
    fill: Mapping[str, Any] | None = None,
    drop: Collection[str] = (),
    draft: str | None = None,
    dry_run: bool = False,
) -> Flow[Migration]:
    """Move a contract's unfinished drafts, or one ``draft``, to another. Each keeps its id.

    ``fields`` maps each new field to the old one that it comes from, and ``drop`` names the old
    fields that are left behind. The original is kept. A draft that needs a value from ``fill``, or
    does not fit its new contract, is REVIEW_REQUIRED until its owner confirms it.
    """
    checks.flags(dry_run=dry_run)
    if name == to:
        raise ValueError(f"{name} cannot be migrated to itself.")
    old, new = yield from provider._transact(Mode.READ, _shapes, name, to)
    mapping, done = FieldMap(old, new, fields, fill or {}, drop), Migration(name=name, to=to)

    def batch(tx: Tx, now: int, after: str) -> tuple[list[bool], str | None] | Refused:
        ids = [draft] if draft else _next(tx, name, UNFINISHED, after, PAGE)
        rows = drafts.several(tx, ids) if dry_run else _locked(tx, ids, name)
        rows = [held for held in rows if held.contract == name and held.status in UNFINISHED]
        if draft and not rows:
            return Refused(Code.NOT_FOUND, f"{name} has no unfinished draft {draft!r:.80}.")
        target = locked_terms(tx, to, shared=True)
        if refusal := states.at_gate(Act.OPEN, target, now):
            return refused(refusal)
        moved = [_mapped(mapping, old, held) for held in rows]
        reviews = [one.review for one in moved]
        if moved and not dry_run:
            _move(tx, now, name, target, list(zip(rows, moved, strict=True)))
            facts = {"to": to, "drafts": len(moved), "review_required": sum(reviews)}
            how = {"fields": dict(fields), "filled": sorted(fill or ()), "dropped": sorted(drop)}
            records.of_contract(tx, name, "drafts", "migrated", now, **facts, **how)
        return reviews, ids[-1] if len(ids) == PAGE else None

    def skipped(tx: Tx, now: int) -> int:
        return 0 if draft else len(drafts.completing(tx, name))

    mode, after = Mode.READ if dry_run else Mode.SYNCED, ""
    while True:
        reviews, last = yield from provider._transact(mode, batch, after)
        done.migrated += len(reviews)
        done.review_required += sum(reviews)
        if last is None:
            done.skipped = yield from provider._transact(Mode.READ, skipped)
            return done
        after = last


def _next(tx: Tx, name: str, stored: Collection[Status], after: str, limit: int) -> list[str]:
    ids = (draft for status in stored for draft in drafts.ids(tx, name, status, after, limit))
    return sorted(ids)[:limit]


def _shapes(tx: Tx, now: int, *names: str) -> "list[Shape]":
    from lameduck.core.drafts.shape import Shape

    latest = (contracts.revisions(tx, _with_drafts(terms_of(tx, one)).name)[-1] for one in names)
    return [Shape(json.loads(schema)) for _, _, schema in latest]


def _mapped(mapping: FieldMap, old: "Shape", held: Held) -> _Moved:
    before = json.loads(records.payload_of(held))
    payload, review = mapping.apply(before)
    had = old.secrets(before) | payloads.masked_in(held.payload, before)
    secrets = mapping.new.secrets(payload) | (had and had & leaves(payload))
    return _Moved(payload, review or held.status == Status.REVIEW_REQUIRED, secrets)


def _move(tx: Tx, now: int, name: str, to: Terms, moves: list[tuple[Held, _Moved]]) -> None:
    tallies.add(tx, name, "migrated", now, len(moves))
    tallies.add(tx, name, "review", now, -sum(held.status != Status.OPEN for held, _ in moves))
    tallies.add(tx, to.name, "opened", now, len(moves))
    tallies.add(tx, to.name, "review", now, sum(moved.review for _, moved in moves))
    for held, (payload, review, secrets) in moves:
        drafts.keep_original(tx, held, now)
        held.contract = to.name
        held.payload = payloads.write(
            json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(), secrets
        )
        held.status = (Status.REVIEW_REQUIRED if review else Status.OPEN).value
        held.updated, held.exported, held.migrations = now, None, held.migrations + 1
        # A move takes no promise away.
        held.promised = max(held.promised or 0, to.promise(to.lifetime, now) or 0) or None
        drafts.rewrite(tx, held)
        records.of_draft(tx, held, "migrated", now)
