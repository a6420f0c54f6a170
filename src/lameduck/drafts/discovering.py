"""Discovery: which of a provider's tools are on offer, and what is said of their standing."""

from collections.abc import Collection, Iterator
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from lameduck.capabilities import imposing, providing, quotas
from lameduck.core.drafts import states, tools
from lameduck.core.drafts.shape import Shape
from lameduck.core.drafts.terms import Terms, version_of
from lameduck.core.drafts.tools import DRAFT, EXPORT, VERBS, Name
from lameduck.core.standing import EVERY, Brownout, Standing
from lameduck.drafts.admitting import OLD
from lameduck.drafts.provider import Provider, Served, locked_terms
from lameduck.effects.flow import Flow
from lameduck.store import contracts, leases
from lameduck.store.database import Mode, Tx


class Offer(Struct):
    """The contracts whose drafts Lameduck keeps, newest version first, at one moment."""

    terms: dict[str, Terms]
    now: int
    imposed: dict[str, Standing] = {}
    """Per contract, the quota or the revocation that one caller is under."""
    leased: set[str] = set()
    """The contracts that have promised new work to someone."""
    brownouts: dict[str, tuple[Brownout, ...]] = {}

    def named(self, name: Name) -> Terms | None:
        return next((t for t in self.terms.values() if tools.name_of(name.verb, t) == name), None)

    def offered(self, served: Collection[str]) -> Iterator[tuple[str, Terms]]:
        """New work is led to the successor, while the tools that finish a draft stay listed."""
        successors = {terms.successor for terms in self.terms.values()}
        mine = [terms for terms in self.terms.values() if terms.name in served]
        for terms in mine:
            follows = terms.name in successors or version_of(terms.name) != 1
            admits = terms.advertised(self.now) or terms.name in self.leased
            wanted = {DRAFT: admits, "confirm": follows}
            yield from ((verb, terms) for verb in VERBS if wanted.get(verb, True))
        for terms in {terms.noun: terms for terms in mine}.values():
            yield EXPORT, terms

    def closed(self, served: Collection[str]) -> dict[str, Standing]:
        """The tools for new work that are no longer on offer, since they would refuse it."""
        offered = {terms.name for verb, terms in self.offered(served) if verb == DRAFT}
        return {
            self.tool_of(name, DRAFT): self.standing(DRAFT, terms)
            for name, terms in self.terms.items()
            if name not in offered and states.at_gate(states.Act.OPEN, terms, self.now)
        }

    def tool_of(self, contract: str, verb: str) -> str:
        terms = self.terms.get(contract)
        return str(tools.name_of(verb, terms)) if terms else contract

    def standing(self, verb: str, terms: Terms) -> Standing:
        successor = terms.successor and self.tool_of(terms.successor, DRAFT)
        standing = tools.standing(verb, terms, successor, self.now)
        if verb == DRAFT and standing.granted and terms.name in self.brownouts:
            standing = replace(standing, brownouts=self.brownouts[terms.name])
        own = None if verb == EXPORT else self.imposed.get(terms.name)
        if own is None or not standing.granted:
            return standing
        if not own.granted:
            return replace(own, source=standing.source)
        quota = ("remaining", "limit", "per", "resets_at")
        return replace(standing, **{field: getattr(own, field) for field in quota})


def catalogue(provider: Provider, owner: str | None, tool: Name | None = None) -> Flow[Offer]:
    """As ``owner`` sees it: for a listing, or for a call to one ``tool``."""

    def read(tx: Tx, now: int) -> Offer:
        kept = (terms for terms in contracts.every(tx) if terms.revision)
        newest = sorted(kept, key=lambda terms: (-(version_of(terms.name) or 0), terms.name))
        known = Offer({terms.name: terms for terms in newest}, now)
        for terms in filter(None, [known.named(tool)] if tool else newest):
            if terms.deadline and (outages := imposing.imposed(tx, EVERY, terms.name).brownouts):
                known.brownouts[terms.name] = outages
            if owner and (imposed := _imposed(tx, now, owner, terms.name, counted=bool(tool))):
                known.imposed[terms.name] = imposed
        if not tool:
            promises = leases.open_at(tx, now)
            known.leased = {one.capability for one in promises if one.calls and one.part != OLD}
        return known

    def latch(tx: Tx, now: int, name: str) -> None:
        contracts.latch(tx, locked_terms(tx, name, shared=True), now)

    known = yield from provider._transact(Mode.READ, read)
    for terms in known.terms.values():
        if terms.passed_at(known.now) > terms.passed:  # What callers are told must stay true.
            yield from provider._transact(Mode.WRITE, latch, terms.name)
    return known


def _imposed(tx: Tx, now: int, owner: str, name: str, *, counted: bool) -> Standing | None:
    """A listing leaves out what remains of a quota, or every call would seem to change the list."""
    evidence = providing.gate_for(tx, owner, now).standings(name)
    for one in evidence:
        if not one.standing.granted:
            return Standing(granted=False, reason=one.standing.reason)
    quota = quotas.shown(tx, Standing(), evidence, now)
    if not quota.rationed:
        return None
    return quota if counted else replace(quota, remaining=None, resets_at=None)


def revisions(provider: Provider, name: str) -> Flow[list[str]]:
    def read(tx: Tx, now: int) -> list[str]:
        return [digest for digest, _, _ in contracts.revisions(tx, name)]

    return provider._transact(Mode.READ, read)


def stand_in(provider: Provider, terms: Terms) -> Served:
    """For a contract that this release lacks. A late retry is still told what became of it."""
    return Served(provider, terms.name, _anything(), None, terms.noun, None)


@cache
def _anything() -> Shape:
    return Shape({})
