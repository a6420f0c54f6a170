"""What there is to know about contracts. Nothing here takes longer with more drafts stored."""

import json
from collections.abc import Iterable
from datetime import datetime

from lameduck.core import receipts as chain
from lameduck.core.drafts.reports import ContractStatus, Event, Point, Revision
from lameduck.core.drafts.terms import Terms, contract_chain, version_of
from lameduck.core.times import DAY, micros, moment
from lameduck.drafts.provider import Provider, terms_of
from lameduck.effects.flow import Flow
from lameduck.store import contracts, receipts, tallies
from lameduck.store.database import Mode, Tx

MOST_POINTS = 360


def status(provider: Provider, name: str) -> Flow[ContractStatus]:
    """A contract's state and its separate counts."""
    return provider._transact(Mode.READ, lambda tx, now: _status(tx, now, terms_of(tx, name)))


def statuses(tx: Tx, now: int) -> list[ContractStatus]:
    every = contracts.every(tx)
    every.sort(key=lambda terms: (terms.name.partition("@")[0], version_of(terms.name)))
    return [_status(tx, now, terms) for terms in every]


def _status(tx: Tx, now: int, terms: Terms) -> ContractStatus:
    phase = terms.phase(now)
    return ContractStatus(
        name=terms.name,
        state=phase,
        listed=terms.advertised(now),
        cutoff=None if terms.cutoff is None else moment(terms.cutoff),
        deadline=None if terms.deadline is None else moment(terms.deadline),
        successor=terms.successor,
        remedy=terms.remedy,
        reason=terms.reason,
        keeps_drafts=terms.revision is not None,
        counts=tallies.counts(tx, terms.name, phase),
    )


def history(provider: Provider, name: str) -> Flow[list[Event]]:
    """Each change to a contract's handler, its discovery and its gate, oldest first."""

    def body(tx: Tx, now: int) -> list[Event]:
        stored = receipts.page(tx, contract_chain(terms_of(tx, name).name), limit=2**62)
        return _folded(
            Event(moment(one.at), one.facts.pop("part"), one.facts.pop("what"), one.facts)
            for one in (chain.read(receipt.body) for receipt in stored)
            if one and one.facts.keys() >= {"part", "what"}
        )

    return provider._transact(Mode.READ, body)


def _folded(events: Iterable[Event]) -> list[Event]:
    """A migration or an erasure is recorded page by page, in case of a kill, and told as one."""
    told: list[Event] = []
    for event in events:
        if told and told[-1].what == event.what and "drafts" in event.facts:
            first = told[-1].facts
            counts = first.keys() & {"drafts", "review_required"}
            sums = {name: first[name] + event.facts[name] for name in counts}
            if first | sums == event.facts | sums:
                first.update(sums)
                continue
        told.append(event)
    return told


def revisions(provider: Provider, name: str) -> Flow[list[Revision]]:
    """Each JSON Schema that a contract has had, oldest first."""

    def body(tx: Tx, now: int) -> list[Revision]:
        known = contracts.revisions(tx, terms_of(tx, name).name)
        return [Revision(digest, moment(at), json.loads(schema)) for digest, at, schema in known]

    return provider._transact(Mode.READ, body)


def timeline(provider: Provider, name: str, since: datetime | None = None) -> Flow[list[Point]]:
    """A contract's drafts over time, by the minute, the hour or the day. Quiet times are left out.

    It starts at ``since``, or else with the contract, and goes back 360 days at most.
    """

    def body(tx: Tx, now: int) -> list[Point]:
        first = terms_of(tx, name).registered
        start = max(micros(since, "since") if since else first, now - MOST_POINTS * DAY)
        span = next(span for span in tallies.SPANS if now - start <= MOST_POINTS * span)
        series = tallies.series(tx, name, span, start - start % span)
        level = tallies.total(tx, name).unfinished - sum(one.unfinished for _, one in series)
        points = []
        for at, one in series:
            level += one.unfinished
            counts = (one.opened, one.completed, one.migrated, one.resumed, one.rejected)
            points.append(Point(moment(at), moment(at + span), max(level, 0), *counts))
        return points

    return provider._transact(Mode.READ, body)
