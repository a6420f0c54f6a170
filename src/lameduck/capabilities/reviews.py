"""Changes in servers' lists of tools, from their first sight until a person acknowledges them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from lameduck.core.contracts import Change, Severity, compare, digest
from lameduck.core.contracts.word_diff import Words, word_diff
from lameduck.core.evidence import Evidence
from lameduck.core.masks import masked_texts
from lameduck.core.times import DAY, moment
from lameduck.store import changes, relay
from lameduck.store.changes import REMOVED, ContractChange
from lameduck.store.database import Tx

Definition = Mapping[str, Any]

_SIDE_BY_SIDE = DAY
"""A contract that returns this soon after it was replaced is another window's, not a rollback."""
_MASKED = "It changed in a part that is masked, or nested too deeply to show."


class ReviewedChange(Struct, frozen=True):
    severity: Severity
    path: str
    message: str
    words: list[Words] = []
    """For a description, the word diff, to be shown in place of the message."""


class Review(Struct, frozen=True):
    """One tool's step from a contract to the next, which no person has acknowledged."""

    capability: str
    at: datetime
    old: str
    new: str
    """Empty if the tool was removed."""
    severity: Severity
    changes: list[ReviewedChange]
    """Without the harmless ones."""


def listed(
    tx: Tx,
    capability: str,
    old: Evidence | None,
    contract: str,
    tool: Definition,
    now: int,
    *,
    one_user: bool,
) -> None:
    """Keep a listed definition. The capability's chain is locked; ``old`` is the last listing.

    With ``one_user``, a new caller is the same person with another command or folder. Otherwise
    it may be shown other definitions than the rest, so its first listing is no change.
    """
    history = changes.history(tx, capability)
    previous = old.standing.contract if old else ""
    is_known = any(contract in (one.previous, one.contract) for one in history)
    if history and (previous is None or (not old and one_user and not is_known)):
        previous = history[0].contract
    if previous == contract:
        return
    step = ContractChange(capability, previous or "", contract, now)
    if previous and _is_news(step, history):
        before = relay.definition(tx, previous)
        if before and any(one.severity != "harmless" for one in compare(before, tool)):
            changes.ask_review(tx, step)
    relay.put_definition(tx, contract, tool)
    changes.note(tx, step)


def unlisted(tx: Tx, capability: str, old: Evidence | None, now: int) -> None:
    if old and old.standing.contract:
        changes.ask_review(tx, ContractChange(capability, old.standing.contract, REMOVED, now))


def held(tx: Tx, capability: str, locked: Definition, contract: str, now: int) -> None:
    """A lock file has held a call, perhaps by a contract that this store never saw listed."""
    if not any(
        one.previous and one.contract == contract for one in changes.history(tx, capability)
    ):
        step = ContractChange(capability, digest(locked), contract, now)
        relay.put_definition(tx, step.previous, locked)
        changes.ask_review(tx, step)
        changes.note(tx, step)


def _is_news(step: ContractChange, history: list[ContractChange]) -> bool:
    steps = [one for one in history if one.previous]
    if any((one.previous, one.contract) == (step.previous, step.contract) for one in steps):
        return False
    for one in steps:  # The latest first.
        if one.contract == step.contract:
            return False
        if one.previous == step.contract:
            return step.seen - one.seen > _SIDE_BY_SIDE
    return True


def review(tx: Tx, seen: ContractChange) -> Review:
    found = [ReviewedChange("breaking", "definition", "The tool was removed.")]
    if seen.contract != REMOVED:
        shown = [_worded(one) for one in compared(tx, seen) if one.severity != "harmless"]
        found = shown or [ReviewedChange("behaviour-changing", "definition", _MASKED)]
    at, severity = moment(seen.seen), found[0].severity
    return Review(seen.capability, at, seen.previous, seen.contract, severity, found)


def compared(tx: Tx, seen: ContractChange) -> list[Change]:
    """What changed between the real definitions, in the words of the masked ones."""
    before, after = relay.definition(tx, seen.previous), relay.definition(tx, seen.contract)
    if not (before and after):
        return []
    real, masked = compare(before, after), (safe_to_show(before), safe_to_show(after))
    if masked == (before, after):
        return real
    worded = compare(masked[0], masked[1]) if masked[0] and masked[1] else []
    found: list[Change] = []
    for severity, path in dict.fromkeys((one.severity, one.path) for one in real):
        same = [one for one in worded if (one.severity, one.path) == (severity, path)]
        found += same or [Change(severity, path, None, None, f"`{path}`: {_MASKED}")]
    return found


def safe_to_show(definition: Definition | None) -> dict[str, Any] | None:
    """A server may quote its own credentials, and may nest a schema without end."""
    try:
        shown: dict[str, Any] | None = masked_texts(definition)
    except RecursionError:
        return None
    return shown


def _worded(change: Change) -> ReviewedChange:
    words = word_diff(change.old or "", change.new or "") if change.is_wording else []
    return ReviewedChange(change.severity, change.path, change.message, words)
