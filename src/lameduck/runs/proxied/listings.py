"""A server's list of tools as evidence, and what the client is shown of it."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from lameduck.capabilities import baselines, learning, providing, quotas, reviews
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.evidence import gist
from lameduck.core.mcp.extension import DESCRIBED
from lameduck.core.mcp.proxied import capability, narrowed
from lameduck.core.standing import LISTING, Source, Standing
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Finding
from lameduck.runs.plan import Portion
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import standings
from lameduck.store.database import Tx

WITHDRAWN = Standing(
    granted=False, loss=Code.TOOL_WITHDRAWN, reason="the server no longer lists it", source=LISTING
)
_SKEW = 5 * SECOND
"""A provider ends a tool by its own clock."""
_UNAVAILABLE = (Code.DENIED, Code.TOOL_RETIRED, Code.DEPRECATED)


def learn(
    tx: Tx,
    access: Access,
    server: str,
    contracts: Mapping[str, str],
    stated: Mapping[str, Standing],
    tools: Mapping[str, Mapping[str, Any]],
    *,
    one_user: bool = False,
) -> None:
    """Record a whole listing: each capability's contract, and what the provider says of it."""
    definitions = {capability(server, name): tool for name, tool in tools.items()}
    stated = {name: _with_own_successor(server, standing) for name, standing in stated.items()}
    now, every = access.clock.now(), f"{server}/*"
    known = {
        (one.capability, one.standing.source): one
        for one in standings.of_caller(tx, access.caller)
        if one.caller == access.caller
        and one.capability != every
        and one.capability.startswith(f"{server}/")
    }
    for name in sorted({*contracts, *stated, *(n for n, source in known if source == LISTING)}):
        old = known.get((name, Source.PROVIDER))
        if name in stated:
            if old is None or stated[name] != replace(old.standing, observed_at=None):
                learning.record(tx, access.caller, name, stated[name], now)
        elif old and name in contracts:
            learning.forget(tx, old, now, Source.PROVIDER)
        seen, old = _seen(tx, access, name, contracts), known.get((name, LISTING))
        if old is None or gist(old.standing) != gist(seen):
            learning.record(tx, access.caller, name, seen, now)
            if name in definitions:
                today = (contracts[name], definitions[name])
                reviews.listed(tx, name, old, *today, now, one_user=one_user)
            elif seen is WITHDRAWN:
                reviews.unlisted(tx, name, old, now)


def _with_own_successor(server: str, standing: Standing) -> Standing:
    """A description names a tool, and a standing a capability."""
    if standing.reason != DESCRIBED or not standing.successor:
        return standing
    return replace(standing, successor=capability(server, standing.successor))


def _seen(tx: Tx, access: Access, name: str, contracts: Mapping[str, str]) -> Standing:
    if name in contracts:
        return Standing(contract=contracts[name], source=LISTING)
    return absence(tx, access.caller, name, access.clock.now())


def absence(tx: Tx, caller: str, name: str, now: int) -> Standing:
    """What it shows that a tool is not listed: nothing, if its provider said that it has ended."""
    held = standings.get(tx, caller, name, Source.PROVIDER)
    said = held.standing if held else Standing()
    ended = said.lost or (said.deadline and micros(said.deadline) <= now + _SKEW)
    return Standing(source=LISTING) if ended else WITHDRAWN


def reassert(tx: Tx, run: ProxiedRun, names: Iterable[str], contracts: Mapping[str, str]) -> None:
    """Two windows may run two versions of a server, so each goes by the list that it sees."""
    for name in sorted(names):
        if standings.get(tx, run.caller, name, LISTING):
            seen = _seen(tx, run.access, name, contracts)
            learning.record(tx, run.caller, name, seen, run.access.clock.now())


def report(tx: Tx, run: ProxiedRun, reports: Iterable[tuple[str, Standing]]) -> None:
    for name, standing in reports:
        learning.record(tx, run.caller, name, standing, run.access.clock.now())


def serve(tx: Tx, run: ProxiedRun, served: Mapping[str, tuple[str, Mapping[str, Any]]]) -> None:
    """Note the contract and definition that the client is given for each capability."""
    tx.lock(run.session.chain)
    baselines.serve(tx, run.holder, served)


def unavailable(tx: Tx, run: ProxiedRun, names: Collection[str]) -> dict[str, Finding]:
    """The capabilities that are closed to this run until someone opens them again."""
    plan = run.session.plan
    gate = plan.gate(tx, run.access.clock.now())
    limited = {name: 1 for name in names if run.access.last_view.of(name).evidence}
    verdict, _ = plan.ask(gate, Portion(writes=False, whole=False, extra=limited, unplanned=True))
    return {
        finding.capability: finding
        for finding in reversed(verdict.reasons if verdict.stops else [])
        if finding.capability and finding.code in _UNAVAILABLE and finding.retry_at is None
    }


def observed_losses(tx: Tx, run: ProxiedRun) -> list[tuple[str, Standing]]:
    """What calls to this server have met, and no call has overturned since."""
    now, view = run.access.clock.now(), run.access.view(tx)
    return [
        (name, one.standing)
        for name, evidence in sorted(view.by_name.items())
        for one in evidence
        if name.startswith(f"{run.server}/") and one.standing.kind == Source.ANSWER
        if one.standing.lost and (one.standing.lost != Code.RATE_LIMITED or now < (one.retry or 0))
    ]


def is_limited(run: ProxiedRun, name: str) -> bool:
    """Whether an operator had set anything on a capability when the run last looked."""
    evidence = run.access.last_view.of(name).evidence
    return any(one.standing.kind == Source.OPERATOR for one in evidence)


def imposed(
    tx: Tx, run: ProxiedRun, stated: Mapping[str, Standing | None], counted: bool
) -> dict[str, Standing]:
    """What the server ``stated``, narrowed by this store's operator, where that has set anything.

    A listing is not ``counted``, or every call would seem to change the list.
    """
    run.access.view(tx)
    found, gate = {}, providing.gate_for(tx, run.caller, run.access.clock.now())
    for name in filter(partial(is_limited, run), stated):
        standing, evidence = stated[name] or Standing(), gate.standings(name)
        for one in evidence:
            if one.standing.kind == Source.OPERATOR:
                standing = narrowed(standing, one.standing)
        quota = quotas.shown(tx, standing, evidence, gate.now)
        if standing.remaining is None or (quota.remaining or 0) < standing.remaining:
            standing = quota if counted else replace(quota, remaining=None, resets_at=None)
        if standing.rationed or standing.ending or standing.lost:
            found[name] = standing
    return found
