"""A release of the provider's code says, as it starts, which contracts it serves."""

import json

from lameduck.capabilities import imposing, learning
from lameduck.core.drafts import shape
from lameduck.core.drafts.shape import Shape
from lameduck.core.drafts.terms import Terms, version_of
from lameduck.core.standing import EVERY, Source
from lameduck.core.times import micros, show_span
from lameduck.drafts import records
from lameduck.store import contracts, standings
from lameduck.store.database import Tx
from lameduck.store.providers import owners


def register(tx: Tx, now: int, new: Terms, form: Shape | None, retain: int | None) -> None:
    """Record what this release brings. It never touches the gate, so a rollback reopens nothing."""
    name, new.registered = new.name, now
    contracts.lock(tx, name)
    old = contracts.get(tx, name)
    if old and (old.revision is None) != (form is None):
        keeper = "The application" if form else "Lameduck"
        raise ValueError(f"{keeper} keeps the drafts of {name}. Use a new version.")
    if old and old.noun != new.noun:
        raise ValueError(
            f"The tools of {name} are named after {old.noun!r}, and its drafts' owners know them "
            f"so. Keep noun={old.noun!r}, or use a new version."
        )
    if form:
        _check_tool_names(tx, new)
        _revise(tx, now, name, form)
    if retain != owners.retentions(tx).get(name):
        owners.set_retention(tx, name, retain)
        kept = "for good" if retain is None else show_span(retain)
        records.of_contract(tx, name, "drafts", "retained", now, retain=kept)
    release = (new.revision, new.handler, new.lifetime)
    if old and (old.revision, old.handler, old.lifetime) == release:
        return
    terms = old or new
    terms.revision, terms.handler, terms.lifetime = release
    lifetime = None if new.lifetime is None else show_span(new.lifetime)
    facts = {"handler": new.handler, "revision": new.revision, "lifetime": lifetime}
    records.of_contract(tx, name, "handler", "changed" if old else "registered", now, **facts)
    if not old:
        _take_over(tx, now, terms)
    contracts.put(tx, terms)


def _check_tool_names(tx: Tx, new: Terms) -> None:
    for other in contracts.every(tx):
        same = (other.noun, version_of(other.name)) == (new.noun, version_of(new.name))
        if same and other.revision and other.name != new.name:
            raise ValueError(f"{new.name} and {other.name} would share tool names. Change noun=.")


def _revise(tx: Tx, now: int, name: str, form: Shape) -> None:
    """A shape that was served before is a rollback, and is always taken."""
    known = contracts.revisions(tx, name)
    if any(digest == form.revision for digest, _, _ in known):
        return
    if known and (faults := shape.incompatibilities(json.loads(known[-1][2]), form.schema)):
        raise ValueError(
            f"{name} is known with another shape, and its drafts were made under that. "
            f"{' '.join(faults[:3])} Register the new shape as a new version."
        )
    schema = json.dumps(form.schema).encode()
    contracts.add_revision(tx, name, len(known), form.revision, now, schema)


def _take_over(tx: Tx, now: int, terms: Terms) -> None:
    """An operator may have retired or revoked the name before any code registered it."""
    if imposed := standings.get(tx, EVERY, terms.name, Source.OPERATOR):
        standing = imposed.standing
        if standing.cutoff and standing.deadline:
            terms.cutoff, terms.deadline = micros(standing.cutoff), micros(standing.deadline)
        terms.successor, terms.reason = standing.successor, standing.reason
        terms.closed = None if standing.granted else now
        learning.forget(tx, imposed, now, Source.OPERATOR)
        imposing.set_brownouts(tx, terms.name, standing.brownouts, now)
        facts = {"cutoff": standing.cutoff, "deadline": standing.deadline}
        what = "retired" if standing.granted else "closed"
        records.of_contract(tx, terms.name, "gate", what, now, **facts, successor=terms.successor)
