"""Writing a draft's and a contract's receipts, and reading a stored draft as its owner sees it."""

from functools import partial
from hashlib import sha256
from typing import Any

from msgspec import json

from lameduck.core.drafts import states
from lameduck.core.drafts.draft import COMPLETE, Draft, Held, Original, Status, draft_chain
from lameduck.core.drafts.payload import Payload, decode
from lameduck.core.drafts.terms import Terms, contract_chain
from lameduck.core.receipts import Kind
from lameduck.core.times import moment
from lameduck.errors import StoreError
from lameduck.store import drafts, receipts, steps
from lameduck.store.database import Tx
from lameduck.store.values import codec, payloads

DRAFT_RECEIPT = "draft_receipt"
CONTRACT_RECEIPT = "contract_receipt"


def digest(held: Held) -> str:
    """Of the payload, salted by the draft's id."""
    return sha256(held.id.encode() + held.payload).hexdigest()[:32]


def of_draft(tx: Tx, held: Held, what: str, now: int) -> None:
    facts = {"what": what, "contract": held.contract, "status": held.status}
    receipts.append(tx, draft_chain(held.id), DRAFT_RECEIPT, now, facts | {"payload": digest(held)})
    receipts.seal(tx, draft_chain(held.id))


def of_contract(tx: Tx, name: str, part: str, what: str, now: int, **facts: Any) -> None:
    kind = Kind.SCHEDULE if part == "gate" else CONTRACT_RECEIPT
    receipts.append(tx, contract_chain(name), kind, now, {"part": part, "what": what, **facts})
    receipts.seal(tx, contract_chain(name))


def status(tx: Tx, held: Held) -> Status:
    begun = held.status == Status.COMPLETING
    return drafts.completion(tx, held.id) if begun else Status(held.status)


def result(tx: Tx, held: Held, *, masked: bool = False) -> Any:
    """What the handler returned: with its types, or as JSON where this process lacks them."""
    step = steps.get(tx, draft_chain(held.id), COMPLETE)
    body = steps.payload(tx, step, "result") if step else None
    if masked and body and body.startswith(codec.ENCRYPTED):
        return codec.shown(body)
    try:
        return codec.load(body) if body else None
    except codec.Unstorable as why:
        if isinstance(why, codec.OtherKey):
            raise StoreError(f"The result of draft {held.id} cannot be read: {why}.") from None
        return codec.shown(body or b"null")


def payload_of(held: Held, stored: bytes | None = None, *, or_masked: bool = False) -> bytes:
    """Its payload as JSON, or one that it had ``stored`` before."""
    try:
        return payloads.read(stored or held.payload, or_masked=or_masked)
    except codec.OtherKey as why:
        raise StoreError(f"Draft {held.id} cannot be read: {why}.") from None


def has_payload(held: Held, payload: Payload | None) -> bool:
    return payload is not None and payload.body == payload_of(held, or_masked=True)


def view(
    tx: Tx,
    held: Held,
    terms: Terms,
    now: int,
    known: Payload | None = None,
    *,
    masked: bool = False,
) -> Draft:
    """A payload that is ``known`` is not read again. ``masked`` takes the stored copies."""
    read = payloads.shown if masked else partial(payload_of, held)
    body = read(held.payload)
    payload = known if known and known.body == body else decode(body)
    kept = drafts.originals(tx, held.id) if held.migrations else []
    return Draft(
        id=held.id,
        owner=held.owner,
        contract=held.contract,
        status=states.shown(status(tx, held), terms.phase(now)),
        created=moment(held.created),
        updated=moment(held.updated),
        promised_until=None if held.promised is None else moment(held.promised),
        deadline=None if terms.deadline is None else moment(terms.deadline),
        payload=payload.value,
        revision=held.revision,
        originals=tuple(
            Original(name, json.decode(read(old)), moment(at)) for name, at, old in kept
        ),
        result=result(tx, held, masked=masked) if held.status == Status.COMPLETED else None,
    )
