"""Completing a draft: a step in the draft's own chain, journalled like any other."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lameduck import journal
from lameduck.core.codes import Code
from lameduck.core.drafts import defaults, states
from lameduck.core.drafts.draft import COMPLETE, Draft, Held, Status, draft_chain
from lameduck.core.drafts.payload import Invalid, Payload, decode
from lameduck.core.drafts.secret_fields import Secrets
from lameduck.core.drafts.states import Act
from lameduck.core.outcomes import state_after
from lameduck.core.secrets.known import KnownSecrets
from lameduck.core.secrets.values import strings
from lameduck.core.steps import UNSETTLED, State, Step
from lameduck.drafts import handlers, records
from lameduck.drafts.admitting import AdmittedRequest, DraftRequest, remember, request, serve
from lameduck.drafts.provider import Served, refused
from lameduck.effects.flow import CallFunction, Flow, Result, transact
from lameduck.effects.owning import new_owner
from lameduck.errors import Refused, StoreError
from lameduck.store import drafts, receipts, steps, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.values import payloads


class _Begun(Struct):
    step: Step
    draft: Draft
    payload: Payload
    with_defaults: bytes | None
    """The payload with the defaults that an earlier try was given."""


def complete(
    contract: Served, owner: str, draft: str, key: str | None, lease: object, revision: str | None
) -> Flow[Result]:
    """The handler's own result or error comes back as a value. A refusal is raised."""
    asked = request(contract, Act.COMPLETE, owner, draft, None, key, lease, revision)
    provider = contract._provider
    me = yield from new_owner(provider._store)
    try:
        begun = yield from serve(asked, lambda *given: _begin(me, *given))
        if isinstance(begun, Result):
            return begun
        assert contract._handler is not None
        secrets: list[str] = []
        try:
            value = yield from _value(contract, begun, secrets)
        except Invalid as fault:
            result = Result(None, refused(states.invalid(contract.name, str(fault))), False)
        except Exception as error:
            result = Result(None, error, False)
        else:
            given = replace(begun.draft, value=value)
            with handlers.handling(draft):
                result = yield CallFunction(contract._handler, (given,), {})
        step = begun.step
        step.state = state_after(journal.outcome_of(result), step.effect).value
        if result.error is None:
            known = KnownSecrets()
            known.add(secrets)
            journal.keep_result(step, result.value, known)
        else:
            journal.keep_error(step, result.error, secrets)
        try:
            yield from provider._transact(Mode.SYNCED, _conclude, draft, step)
        except StoreError:
            provider._store.eventually(lambda tx: _conclude(tx, provider._now(tx), draft, step))
            raise
        return result
    finally:
        provider._store.drop_owner(me)


def _value(contract: Served, begun: _Begun, secrets: list[str]) -> Flow[Any]:
    """The payload as the contract's class, the same on each try. ``secrets`` learns its secrets."""
    shape, payload = contract._shape, begun.payload
    secrets += _secrets(payload, shape.secrets(payload.value))
    if begun.with_defaults:
        with suppress(Invalid):  # A release that was rolled back may lack one of their fields.
            value = shape.read(earlier := decode(begun.with_defaults))
            defaults.mark_unset(value, payload)
            secrets += _secrets(earlier, shape.secrets(earlier.value, value))
            return value
    value, filled = shape.read(payload), None
    if value is not payload.value:
        with suppress(Invalid):  # A default need not be JSON.
            filled = defaults.with_those_of(value, payload, shape.read)
    declared = shape.secrets((filled or payload).value, value)
    if filled or declared:
        secrets += _secrets(filled or payload, declared)
    if filled:
        declared |= payload.secrets
        kept = (begun.draft.id, begun.step.digest, payloads.write(filled.body, declared))
        yield from transact(contract._provider._store, Mode.SYNCED, drafts.keep_defaults, *kept)
    return value


def _secrets(payload: Payload, declared: Secrets) -> list[str]:
    return strings(payloads.search(payload.body, declared | payload.secrets)[1])


def _begin(
    me: str, tx: Tx, now: int, asked: DraftRequest, admitted: AdmittedRequest
) -> _Begun | Result:
    held = admitted.held
    assert held is not None
    if admitted.repeated:
        return Result(records.result(tx, held))
    chain, terms = draft_chain(held.id), admitted.terms
    draft = replace(records.view(tx, held, terms, now), status=Status.COMPLETING)
    call = (held.contract, handler_name(asked.contract._handler), "write", records.digest(held))
    step = Step(chain, COMPLETE, 0, 1, State.STARTED.value, *call, None, me, now)
    used = steps.get(tx, chain, COMPLETE) is not None
    journal.intend(tx, step, used=used, request_started=asked.started, deadline=terms.deadline)
    drafts.set_status(tx, held, Status.COMPLETING, now)
    remember(tx, asked, held)
    receipts.seal(tx, chain)
    secrets = payloads.masked_in(held.payload, draft.payload)
    payload = Payload(records.payload_of(held), draft.payload, secrets)
    earlier = drafts.with_defaults(tx, held.id, step.digest) if used else None
    return _Begun(step, draft, payload, earlier and records.payload_of(held, earlier))


def handler_name(handler: Any) -> str:
    named = handler if hasattr(handler, "__qualname__") else getattr(handler, "func", type(handler))
    return str(getattr(named, "__qualname__", "handler"))


def _conclude(tx: Tx, now: int, draft: str, step: Step) -> None:
    held, current = drafts.locked(tx, draft), steps.get(tx, step.chain, COMPLETE)
    if held is None or current is None:  # Erased by its handler, or as this process seemed dead.
        if step.state == State.DONE:
            tallies.add(tx, step.capability, "opened", now)
            tallies.add(tx, step.capability, "completed", now)
        return
    # An operator may have settled it while this process was cut off from the store.
    late = step.state == State.DONE != current.state
    if current.seq == step.seq and (current.state in UNSETTLED or late):
        journal.conclude(tx, replace(step, ended=now), now)
        _follow(tx, now, held, step)


def _follow(tx: Tx, now: int, held: Held, step: Step) -> None:
    if step.state == State.DONE and held.status != Status.COMPLETED:
        drafts.set_status(tx, held, Status.COMPLETED, now)
        tallies.add(tx, held.contract, "completed", now)
    elif step.state == State.NOT_DONE:
        drafts.set_status(tx, held, Status.OPEN, now)
    receipts.seal(tx, step.chain)


def resolve(tx: Tx, now: int, draft: str, happened: bool, result: object) -> Step:
    """Settle an unknown completion. One that did not happen reopens the draft."""
    held = drafts.locked(tx, draft)
    if held is None:
        raise Refused(Code.NOT_FOUND, f"There is no draft {draft!r} in {tx.database.name}.")
    if held.status not in (Status.COMPLETING, Status.COMPLETED):
        raise Refused(Code.STEP_MISMATCH, f"Draft {draft} has no unknown completion to settle.")
    journal.abandon(tx, draft_chain(draft), now, dead_only=True)
    step = journal.resolve(tx, draft_chain(draft), COMPLETE, happened, result, now, "operator")
    _follow(tx, now, held, step)
    return step
