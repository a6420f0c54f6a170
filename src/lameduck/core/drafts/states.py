"""The draft state table: what each action meets in each state."""

from enum import StrEnum
from typing import NamedTuple

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE, UNFINISHED, Status
from lameduck.core.drafts.terms import Phase, Terms, version_of
from lameduck.core.times import show_time

ALREADY_COMPLETED = "ALREADY_COMPLETED"
CONTRACT_MISMATCH = "CONTRACT_MISMATCH"
DRAFT_CHANGED = "DRAFT_CHANGED"
REVIEW_REQUIRED = "REVIEW_REQUIRED"
EXPIRED = "EXPIRED_EXPORT_AVAILABLE"
CLOSED = "CLOSED_EXPORT_AVAILABLE"
INVALID_REQUEST = "INVALID_REQUEST"
NOTHING_HAPPENED = "NOTHING_HAPPENED"
NOT_SERVED = "NOT_SERVED"
KEY_REUSED = "IDEMPOTENCY_KEY_REUSED"


class Act(StrEnum):
    OPEN = "open"
    RESUME = "resume"
    UPDATE = "update"
    CONFIRM = "confirm"
    COMPLETE = "complete"


class Refusal(NamedTuple):
    code: str
    message: str
    successor: str | None = None


GATE: dict[Phase, tuple[str | None, str | None]] = {
    #                new work         a draft
    Phase.OPEN:     (None,            None),
    Phase.DRAINING: (Code.DEPRECATED, None),
    Phase.EXPIRED:  (Code.DEPRECATED, EXPIRED),
    Phase.CLOSED:   (Code.DEPRECATED, CLOSED),
}  # fmt: skip


def at_gate(act: Act, terms: Terms, now: int) -> Refusal | None:
    """What the contract's phase says, whoever keeps the drafts."""
    code, name = GATE[terms.phase(now)][act is not Act.OPEN], terms.name
    if code is None:
        return None
    if terms.closed is not None:
        why = f" ({terms.reason})" if terms.reason else ""
        message = f"{name} was closed as unsafe at {show_time(terms.closed)}{why}."
    elif act is Act.OPEN:
        message = f"{name} is closed to new work since {show_time(terms.cutoff or now)}."
    else:
        message = f"{name} stopped serving its drafts at {show_time(terms.deadline or now)}."
    if act is not Act.OPEN:
        message += " The draft is kept, and its owner can export it."
    elif number := version_of(terms.successor):
        code = f"DEPRECATED_USE_V{number}"
    if terms.successor:
        message += f" Start new work with {terms.successor}."
    return Refusal(code, message, terms.successor)


def before_gate(draft: str, status: Status, bound: str, called: str) -> Refusal | None:
    """What the owner's own draft says. It comes first, so that a late retry is told the truth."""
    if status is Status.COMPLETED:
        return Refusal(ALREADY_COMPLETED, f"Draft {draft} is completed. Do not send it again.")
    if status is Status.UNKNOWN:
        return unknown(draft)
    if bound != called:
        message = f"Draft {draft} belongs to {bound}, not {called}. Carry it on there."
        return Refusal(CONTRACT_MISMATCH, message, bound)
    return None


def after_gate(act: Act, draft: str, status: Status) -> Refusal | None:
    if act is Act.COMPLETE and status is Status.REVIEW_REQUIRED:
        return Refusal(
            REVIEW_REQUIRED,
            f"Draft {draft} was migrated to a contract that asks for more than it held. "
            "Its owner must read it and confirm it first.",
        )
    return None


def changed(draft: str) -> Refusal:
    message = f"Draft {draft} has changed since that revision, so nothing was done. Read it again."
    return Refusal(DRAFT_CHANGED, message)


def shown(status: Status, phase: Phase) -> Status:
    return Status(phase.value) if status in UNFINISHED and phase.over else status


def not_found(draft: object) -> Refusal:
    """The same for someone else's draft as for one that does not exist."""
    return Refusal(Code.NOT_FOUND, f"You have no draft {draft!r:.80}.")


def unknown(draft: str) -> Refusal:
    return Refusal(
        Code.OUTCOME_UNKNOWN,
        f"The completion of draft {draft} was cut short, and may have happened. Do not make the "
        f"draft again. The provider settles it with: lameduck resolve {draft} {COMPLETE}",
    )


def invalid(contract: str, fault: str) -> Refusal:
    message = f"The input does not fit {contract}: {fault.rstrip('.')}."
    return Refusal(f"INVALID_V{version_of(contract)}_INPUT", message)
