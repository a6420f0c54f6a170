"""What a run was last told, and how contracts have changed, as an operator reads them."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct, ValidationError, convert

from lameduck.capabilities import reviews
from lameduck.core import receipts
from lameduck.core.contracts import Change
from lameduck.core.receipts import Kind, Receipt, run_chain
from lameduck.core.times import moment
from lameduck.core.verdict import Action, Finding
from lameduck.store import receipts as chains
from lameduck.store import relay
from lameduck.store.changes import ContractChange
from lameduck.store.database import Tx

_MOST_TURNS = 200


class Turn(Struct, frozen=True):
    at: datetime
    what: str
    """Such as parked, resumed or finished."""
    code: str | None
    capability: str | None = None
    """Of a call that a proxy refused."""


class Story(Struct):
    """A run's last recorded verdict, and the turns that it took."""

    at: datetime | None = None
    """When the verdict last changed. None if there has been none."""
    action: Action = Action.PROCEED
    findings: list[Finding] = []
    deprecation: dict[str, str] = {}
    downgrade: dict[str, str] = {}
    turns: list[Turn] = []


class _Said(Struct):
    """What the kinds of receipt in a run's chain say of a verdict, between them."""

    action: str | None = None
    plan: str | None = None
    outcome: str | None = None
    code: str | None = None
    capability: str | None = None
    findings: list[Finding] = []
    deprecation: dict[str, str] = {}
    downgrade: dict[str, str] = {}
    verdicts: dict[str, str] = {}


class Difference(Struct, frozen=True):
    """Two definitions, and what the second changes for a caller."""

    name: str
    at: datetime
    old: str
    new: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    changes: list[Change]


def story(tx: Tx, run: str) -> Story:
    told = Story()
    for body in chains.turns(tx, run_chain(run), _MOST_TURNS):
        if receipt := receipts.read(body):
            with suppress(ValidationError):  # It was edited, which `verify` reports.
                _take(told, receipt, convert(receipt.facts, _Said))
    return told


def _take(told: Story, receipt: Receipt, said: _Said) -> None:
    at, kind = moment(receipt.at), receipt.kind
    if what := said.outcome or (said.action if kind == Kind.HANDLING else None):
        told.turns.append(Turn(at, what, said.code, said.capability))
    if what == "resumed":
        told.findings = [one for one in told.findings if one.action is Action.PROCEED]
        told.at, told.action = at, Action.PROCEED
    elif kind == Kind.FOOTPRINT and said.action:
        told.at, told.action, told.findings = at, convert(said.action, Action), []
    elif said.plan == "hand_off" and said.findings:
        told.action, told.findings = said.findings[0].action, []
    if said.findings:
        told.at = at
        told.findings += [one for one in said.findings if one not in told.findings]
    told.deprecation |= said.deprecation
    told.downgrade |= said.downgrade
    (told.deprecation if kind == Kind.SCHEDULE else told.downgrade).update(said.verdicts)


def of_listing(tx: Tx, seen: ContractChange) -> Difference:
    contracts = (seen.previous, seen.contract)
    before, after = (reviews.safe_to_show(relay.definition(tx, one)) for one in contracts)
    changes = reviews.compared(tx, seen)
    return Difference(seen.capability, moment(seen.seen), *contracts, before, after, changes)
