"""A provider's leases, on its contracts and on its plain tools."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from lameduck.capabilities import providing
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import states, tools
from lameduck.core.drafts.states import Act
from lameduck.core.drafts.terms import Terms
from lameduck.core.leases import LONGEST, NOT_OFFERED, Lease
from lameduck.core.times import Span, show_span, show_time, span
from lameduck.drafts.admitting import ANY, NEW, OLD
from lameduck.drafts.provider import Provider, locked_terms, refused
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, standings
from lameduck.store.database import Mode, Tx

MOST_NAMES = 1000


def lease(
    provider: Provider,
    owner: str,
    calls: Mapping[str, int],
    seconds: Span,
    renews: str | None = None,
) -> Flow[Lease]:
    """Promise ``owner`` these calls for at least ``seconds``, or raise `Refused`.

    A name is a contract, one of its tools, or an ordinary route or tool. A contract's own name
    covers new work too, so from its cutoff only its finishing tools can be leased.
    """
    return grant(provider, owner, calls, seconds, renews, plain=True)


def grant(
    provider: Provider,
    owner: str,
    calls: Mapping[str, int],
    seconds: Span,
    renews: str | None,
    *,
    plain: bool,
) -> Flow[Lease]:
    """Unless ``plain``, a name that no contract or mount has is left out: none would honour it."""
    checks.name(owner, "owner")
    asked, needed = checks.calls(calls, "needs"), span(seconds, "seconds", zero=False)
    if len(asked) > MOST_NAMES:
        raise ValueError(f"A lease covers {MOST_NAMES} names at most, not {len(asked)}")
    if renews is not None:
        checks.name(renews, "a lease's id")

    def body(tx: Tx, now: int) -> Lease | Refused:
        known = {terms.name: terms for terms in contracts.every(tx)}
        found = {name: _covering(name, known, provider, plain) for name in asked}
        places = {name: place for name, place in found.items() if place}
        if not places:
            return Refused(NOT_OFFERED, "None of these is a tool that this provider can promise.")
        shares: Counter[tuple[str, str]] = Counter()
        for name, place in places.items():
            shares[place] += asked[name]
        ends = []
        for contract, part in sorted(place for place in shares if place[0] in known):
            end = _end(locked_terms(tx, contract, shared=True), part, needed, now)
            if isinstance(end, Refused):
                return end
            ends += [] if end is None else [end]
        old = known.keys() - {name for name, part in shares if part != OLD}
        given = providing.grant(tx, owner, shares, needed, now, renews, ends, for_drafts=old)
        if isinstance(given, Refused):
            return given
        for capability in {name for name, _ in shares} - known.keys():
            standings.mention(tx, capability, owner)
        return replace(given, calls={name: asked[name] for name in places})

    return provider._transact(Mode.SYNCED, body)


def _covering(
    name: str, known: Mapping[str, Terms], provider: Provider, plain: bool
) -> tuple[str, str] | None:
    if name in known:
        return name, ANY
    for contract, terms in known.items():
        for verb in tools.VERBS if contract in provider._served else ():
            tool = str(tools.name_of(verb, terms))
            # A server or a gateway may have put a namespace before it.
            if name.endswith(tool) and not name.removesuffix(tool)[-1:].isalnum():
                return contract, NEW if verb == tools.DRAFT else OLD
    return (name, OLD) if plain or name in provider._watch.served else None


def _end(terms: Terms, part: str, needed: int, now: int) -> int | Refused | None:
    if refusal := states.at_gate(Act.RESUME if part == OLD else Act.OPEN, terms, now):
        return refused(refusal)
    end, what = (terms.deadline, "deadline") if part == OLD else (terms.cutoff, "cutoff")
    if end is None or now + needed < end or needed > LONGEST:
        return end
    message = f"The {what} of {terms.name}, {show_time(end)}, comes within {show_span(needed)}."
    return Refused(Code.HANDOFF_REQUIRED, message, successor=terms.successor)


def release(provider: Provider, owner: str, lease: str) -> Flow[None]:
    """Give back what is left of a lease. One that is over, or someone else's, is ignored."""
    checks.name(owner, "owner")
    checks.name(lease, "a lease's id")
    return provider._transact(Mode.WRITE, lambda tx, now: providing.release(tx, owner, lease, now))
