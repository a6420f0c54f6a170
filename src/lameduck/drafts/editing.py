"""What an owner does with a draft, short of completing it."""

import os
import time

from lameduck.core import checks
from lameduck.core.drafts import states
from lameduck.core.drafts.draft import Draft, Held, Status, draft_chain
from lameduck.core.drafts.payload import Invalid, decode
from lameduck.core.drafts.states import Act
from lameduck.core.receipts import START
from lameduck.core.times import micros
from lameduck.drafts import erasing, records
from lameduck.drafts.admitting import (
    AdmittedRequest,
    DraftRequest,
    draft_id,
    remember,
    request,
    serve,
)
from lameduck.drafts.provider import Provider, Served, locked_terms, refused
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, drafts, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.values import payloads


def open_draft(
    contract: Served,
    owner: str,
    payload: object,
    *,
    key: str | None = None,
    lease: str | None = None,
) -> Flow[Draft]:
    """Make a draft. The same ``key`` again returns the same draft, even past the cutoff."""
    draft = yield from serve(request(contract, Act.OPEN, owner, "", payload, key, lease), _open)
    yield from erasing.prune_if_due(contract, micros(draft.created))
    return draft


def resume(contract: Served, owner: str, draft: str, *, lease: str | None = None) -> Flow[Draft]:
    """Read a draft in order to carry it on."""
    return serve(request(contract, Act.RESUME, owner, draft, None, None, lease), _carry_on)


def update(
    contract: Served,
    owner: str,
    draft: str,
    payload: object,
    *,
    key: str | None = None,
    lease: str | None = None,
    revision: str | None = None,
) -> Flow[Draft]:
    """Replace a draft's whole payload, unless it has changed since ``revision``."""
    asked = request(contract, Act.UPDATE, owner, draft, payload, key, lease, revision)
    return serve(asked, _carry_on)


def confirm(
    contract: Served,
    owner: str,
    draft: str,
    payload: object = None,
    *,
    key: str | None = None,
    lease: str | None = None,
    revision: str | None = None,
) -> Flow[Draft]:
    """Accept a migrated draft as it stands, or with a corrected ``payload``."""
    asked = request(contract, Act.CONFIRM, owner, draft, payload, key, lease, revision)
    return serve(asked, _carry_on)


def export(provider: Provider, owner: str, draft: str) -> Flow[Draft]:
    """The owner's draft in any state, even if its contract's code is gone."""

    def body(tx: Tx, now: int, draft: str) -> Draft | Refused:
        held = drafts.locked(tx, draft)
        if held is None or held.owner != owner:
            return refused(states.not_found(draft))
        terms = locked_terms(tx, held.contract, shared=True)
        contracts.latch(tx, terms, now)
        tallies.add(tx, held.contract, "exported", now, mark_exported(tx, held, now))
        return records.view(tx, held, terms, now)

    checks.name(owner, "owner")
    return provider._transact(Mode.WRITE, body, draft_id(draft))


def mark_exported(tx: Tx, held: Held, now: int) -> int:
    """1 if this is the first time, since a draft is counted once."""
    if held.exported is not None:
        return 0
    held.exported = now
    drafts.rewrite(tx, held)
    records.of_draft(tx, held, "exported", now)
    return 1


def _open(tx: Tx, now: int, asked: DraftRequest, admitted: AdmittedRequest) -> Draft:
    held, terms = admitted.held, admitted.terms
    if held is None:
        assert asked.payload is not None
        promised = terms.promise(asked.contract._lifetime, now)
        stored = (terms.name, Status.OPEN.value, asked.owner, now, now, promised, None, 0)
        held = Held(_new_id(), *stored, payloads.write(asked.payload.body, asked.payload.secrets))
        drafts.insert(tx, held)
        remember(tx, asked, held)
        tx.links[draft_chain(held.id)] = START
        records.of_draft(tx, held, "opened", now)
        tallies.add(tx, terms.name, "opened", now)
    return records.view(tx, held, terms, now, known=asked.payload)


def _new_id() -> str:
    """The time comes first, so that new drafts share the pages of every index."""
    return f"d{time.time_ns() // 1000:013x}{os.urandom(9).hex()}"


def _carry_on(tx: Tx, now: int, asked: DraftRequest, admitted: AdmittedRequest) -> Draft | Refused:
    held = admitted.held
    assert held is not None
    if admitted.repeated:
        return records.view(tx, held, admitted.terms, now)
    if asked.act is not Act.RESUME:
        held.updated = now
        if asked.payload and not records.has_payload(held, asked.payload):  # It keeps its revision.
            held.payload = payloads.write(asked.payload.body, asked.payload.secrets)
        if asked.act is Act.CONFIRM and held.status == Status.REVIEW_REQUIRED:
            try:
                asked.contract._shape.check(decode(records.payload_of(held)).value)
            except Invalid as fault:
                return refused(states.invalid(held.contract, str(fault)))
            held.status = Status.OPEN.value
            tallies.add(tx, held.contract, "review", now, -1)
        drafts.rewrite(tx, held)
        remember(tx, asked, held)
        records.of_draft(tx, held, "updated" if asked.act is Act.UPDATE else "confirmed", now)
    tallies.add(tx, held.contract, "resumed", now)
    return records.view(tx, held, admitted.terms, now, known=asked.payload)
