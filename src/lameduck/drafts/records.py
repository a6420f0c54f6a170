"""Writing a draft's and a contract's receipts, and reading a stored draft as its owner sees it."""

from hashlib import sha256
from typing import Any

from msgspec import json

from lameduck.core.codes import Code
from lameduck.core.drafts import states
from lameduck.core.drafts.draft import COMPLETE, Draft, Held, Original, Status, draft_chain
from lameduck.core.drafts.payload import Payload, decode
from lameduck.core.drafts.terms import Terms, contract_chain
from lameduck.core.receipts import Kind
from lameduck.core.times import moment
from lameduck.errors import Refused
from lameduck.store import drafts, receipts, steps
from lameduck.store.database import Tx
from lameduck.store.values import codec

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


def result(tx: Tx, held: Held, *, exactly: bool = False) -> Any:
    """What the handler returned: with its types, or as JSON where this process lacks them.

    Its secrets are masked if this process lacks their key, unless it has to be given ``exactly``.
    """
    step = steps.get(tx, draft_chain(held.id), COMPLETE)
    body = steps.payload(tx, step, "result") if step else None
    try:
        return codec.load(body) if body else None
    except codec.Unstorable as why:
        if exactly and isinstance(why, codec.OtherKey):
            message = f"Draft {held.id} is completed, but its result cannot be read: {why}."
            raise Refused(Code.RESULT_UNAVAILABLE, message) from None
        return codec.shown(body or b"null")


def view(tx: Tx, held: Held, terms: Terms, now: int, known: Payload | None = None) -> Draft:
    """A payload that is ``known`` is not read again."""
    payload = known if known and known.body == held.payload else decode(held.payload)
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
        originals=tuple(Original(name, json.decode(body), moment(at)) for name, at, body in kept),
        result=result(tx, held) if held.status == Status.COMPLETED else None,
    )
