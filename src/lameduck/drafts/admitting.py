"""Admission. Every owner's request comes through `admit`, and the gate alone through `gate`."""

import json
import time
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple, TypeVar

from msgspec import Struct

from lameduck.capabilities import providing
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import states
from lameduck.core.drafts.callers import ANONYMOUS
from lameduck.core.drafts.draft import Held, Status
from lameduck.core.drafts.payload import Invalid, Payload, encode
from lameduck.core.drafts.states import Act
from lameduck.core.drafts.terms import Phase, Terms
from lameduck.core.standing import EVERY
from lameduck.drafts import handlers, records
from lameduck.drafts.provider import Served, locked_terms, refused
from lameduck.effects.flow import Flow, Wait
from lameduck.errors import Refused, StoreError
from lameduck.store import contracts, drafts, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers
from lameduck.store.values import arguments, marks

T = TypeVar("T")

NEW, OLD, ANY = "open", "", "any"
"""The parts of a contract that a lease can cover: new work, its drafts, or either."""

LONGEST_WAIT = 90.0
"""Seconds for which a request waits for a completion that is under way."""


class DraftRequest(Struct):
    contract: Served
    act: Act
    owner: str
    draft: str = ""
    payload: Payload | None = None
    fault: str | None = None
    """What is wrong with the payload. It is told last, once the request would be admitted."""
    key: tuple[str, str] | None = None
    """The digests of the idempotency key and of what was asked with it."""
    lease: object = None
    revision: str | None = None
    """The draft's revision as the caller last saw it."""
    started: int | None = None


class AdmittedRequest(Struct):
    terms: Terms
    held: Held | None
    """None for new work."""
    repeated: bool = False
    """The request's idempotency key was honoured before, so there is only the answer to give."""


class Passed(NamedTuple):
    terms: Terms
    allowed: providing.Allowed


class _Busy:
    """The draft is being completed."""


def request(
    contract: Served,
    act: Act,
    owner: str,
    draft: str,
    payload: object,
    key: str | None,
    lease: object,
    revision: str | None = None,
) -> DraftRequest:
    """Check what a caller passed. The contract's own validators run here, outside any lock."""
    asked = DraftRequest(contract, act, checks.name(owner, "owner"), lease=lease)
    if act is not Act.OPEN:
        asked.draft = draft_id(draft)
    if revision is not None:
        asked.revision = checks.name(revision, "revision")
    if payload is not None or act in (Act.OPEN, Act.UPDATE):
        try:
            asked.payload = encode(payload)
            instance = contract._shape.read(asked.payload)
            secrets = contract._shape.secrets(asked.payload.value, instance)
            asked.payload = asked.payload._replace(secrets=secrets)
        except Invalid as fault:
            asked.fault = str(fault)
    if key is not None:
        scope = [owner, contract.name, act, checks.name(key, "an idempotency key")]
        value = asked.payload.value if asked.payload else None
        what = arguments.protected(_digest([asked.draft, value]), value)
        has_secrets = asked.payload and asked.payload.secrets
        asked.key = (_digest(scope), marks.keyed(what) if has_secrets else what)
    return asked


def draft_id(draft: str) -> str:
    if not isinstance(draft, str):
        raise TypeError(f"A draft is named by its id, which is a string, not {draft!r:.80}")
    if not (draft.isascii() and draft.isalnum() and len(draft) <= 64):
        raise refused(states.not_found(draft))
    return draft


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def gate(tx: Tx, now: int, name: str, act: Act, owner: str, lease: object) -> Passed | Refused:
    """The shared lock lasts until the commit, so a closing waits for what was admitted.

    A lease outlasts the cutoff, the deadline, a quota and a revocation, but no unsafe closure.
    """
    terms, new = locked_terms(tx, name, shared=True), act is Act.OPEN
    contracts.latch(tx, terms, now)
    promises = (
        providing.promise(tx, lease, owner, name, now, p) for p in (NEW if new else OLD, ANY)
    )
    covered = next(filter(None, promises), None)
    refusal = states.at_gate(act, terms, now)
    allowed: providing.Allowed | Refused
    if refusal and (not covered or terms.phase(now) is Phase.CLOSED):
        tallies.add(tx, name, "rejected" if new else "late", now)
        allowed = refused(refusal)
    else:
        asking = providing.gate_for(tx, owner, now)
        known = asking.standings(name)
        known = known if new else providing.without_brownouts(known)
        allowed = providing.allow(asking, name, known, covered)
    if terms.deadline is not None:
        caller = ANONYMOUS if owner == EVERY else owner
        callers.count(tx, name, caller, now, refused=isinstance(allowed, Refused))
    return allowed if isinstance(allowed, Refused) else Passed(terms, allowed)


def admit(tx: Tx, now: int, asked: DraftRequest) -> AdmittedRequest | Refused | _Busy:
    """In this order: owner, already completed, contract, deadline, revision, input."""
    name, held, status = asked.contract.name, None, Status.OPEN
    if asked.key and (first := drafts.asked(tx, asked.key[0])):
        if marks.has_other_key(first[0]):
            raise StoreError(
                f"This request came before, and cannot be compared: {marks.other_key()}."
            )
        if not marks.equal(first[0], asked.key[1]):
            message = "This idempotency key came before with other arguments. Use a new key."
            return Refused(states.KEY_REUSED, message)
        held = drafts.locked(tx, first[1])
        if held and (asked.act is not Act.COMPLETE or held.status == Status.COMPLETED):
            return AdmittedRequest(
                locked_terms(tx, held.contract, shared=True), held, repeated=True
            )
    if asked.act is not Act.OPEN:
        held = drafts.locked(tx, asked.draft)
        if held is None or held.owner != asked.owner:
            return refused(states.not_found(asked.draft))
        status = records.status(tx, held)
        if status is Status.COMPLETING and asked.act is not Act.RESUME:
            return _Busy()
        if refusal := states.before_gate(held.id, status, held.contract, name):
            return refused(refusal, records.result(tx, held))
    passed = gate(tx, now, name, asked.act, asked.owner, asked.lease)
    if isinstance(passed, Refused):
        return passed
    if asked.contract._handler is None:
        return Refused(states.NOT_SERVED, f"This server does not have {name} just now. Try again.")
    if refusal := states.after_gate(asked.act, asked.draft, status):
        return refused(refusal)
    # The same text again overwrites nothing, so a retry whose answer was lost goes through.
    is_stale = held and asked.revision and asked.revision != held.revision
    if held and is_stale and not records.has_payload(held, asked.payload):
        return refused(states.changed(held.id))
    if asked.fault:
        return refused(states.invalid(name, asked.fault))
    passed.allowed.charge()
    return AdmittedRequest(passed.terms, held)


def serve(
    asked: DraftRequest, then: Callable[[Tx, int, DraftRequest, AdmittedRequest], T | Refused]
) -> Flow[T]:
    """Admit a request and act on it in one transaction, once no completion stands in its way."""

    def body(tx: Tx, now: int) -> T | Refused | _Busy:
        asked.started = now if asked.started is None else asked.started
        admitted = admit(tx, asked.started, asked)
        return then(tx, now, asked, admitted) if isinstance(admitted, AdmittedRequest) else admitted

    mode = Mode.WRITE if asked.act is Act.RESUME else Mode.SYNCED
    give_up, pause = time.monotonic() + LONGEST_WAIT, 0.002
    while True:
        answer: T | _Busy = yield from asked.contract._provider._transact(mode, body)
        if not isinstance(answer, _Busy):
            return answer
        if handlers.is_inside(asked.draft):
            raise Refused(
                Code.OUTCOME_UNKNOWN,
                f"Draft {asked.draft} cannot be changed or completed by its own handler. "
                "Return what you want to keep as the handler's result.",
            )
        if time.monotonic() > give_up:
            message = f"Draft {asked.draft} is still being completed. Ask again for the result."
            raise Refused(Code.OUTCOME_UNKNOWN, message)
        yield Wait(pause)
        pause = min(2 * pause, 0.1)


def remember(tx: Tx, asked: DraftRequest, held: Held) -> None:
    if asked.key:
        drafts.remember(tx, *asked.key, held.id)
