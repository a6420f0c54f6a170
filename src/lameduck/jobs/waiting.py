"""What a stopped job waits for: a time, a capability or a person."""

from hashlib import sha256
from typing import NamedTuple

from msgspec import json

from lameduck.capabilities.access import Access
from lameduck.capabilities.gate import Gate
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import Evidence, gist
from lameduck.core.policy import Policy
from lameduck.core.times import HOUR, MINUTE, micros
from lameduck.runs import readiness
from lameduck.runs.carrying_on import successors
from lameduck.store.database import Tx
from lameduck.store.jobs.jobs import NEVER, JobRow
from lameduck.store.runs import RunRow

SHUT = "shut"
"""In place of the digest of a capability that would not take a single call."""

_ONE_CALL = Policy(margin=0)


class Prospect(NamedTuple):
    seen: str
    observed: bool
    """Some of it was only observed, so it ages."""


def prospect(tx: Tx, access: Access, capability: str) -> Prospect:
    """How a capability stands, as far as that could change a verdict on any run."""
    gate = Gate(tx, access.caller, access.clock.now(), access.applies, access.view(tx))
    names: list[str] = []
    evidence: list[Evidence] = []
    name: str | None = capability
    is_open = False
    while name and name not in names:
        need = gate.load(name, depends=True)
        verdict = gate.judge(
            [need], _ONE_CALL, lambda: Estimate(0, "one call"), reservations=False, writes=False
        )
        names.append(name)
        evidence += need.evidence
        is_open = is_open or not verdict.stops
        denied = verdict.stops and not any(successors.ends(gate, one) for one in verdict.reasons)
        name = None if denied else successors.declared_for(name)
    if not is_open:
        return Prospect(SHUT, observed=False)
    failing = [w.name for w in access.probes.of(capability) if w.name in access.probes.failing]
    # What remains of a quota counts only roughly, or each answer would wake all who wait for it.
    facts = [(gist(e.standing), (e.standing.remaining or 0).bit_length()) for e in evidence]
    digest = sha256(json.encode([names, failing, facts])).hexdigest()[:16]
    return Prospect(digest, any(one.standing.observed for one in evidence))


def wait_for_capability(tx: Tx, access: Access, job: JobRow, row: RunRow) -> bool:
    """Set what the job waits for, if a capability stops it. False if none does."""
    revision = access.view(tx).revision
    verdict, needs = readiness.judge(tx, access, row)
    if not verdict.stops:
        return False
    now, job.tries, job.problem = access.clock.now(), 0, None
    prospects = {
        reason.capability: prospect(tx, access, reason.capability)
        for reason in verdict.reasons
        if reason.capability
    }
    job.waits_for = min(prospects, key=lambda name: prospects[name].seen != SHUT)
    job.seen, observed = prospects[job.waits_for]
    times = [one.retry_at for one in verdict.reasons if one.capability == job.waits_for]
    job.due = max(micros(at) if at else NEVER for at in times)
    if observed:
        job.due = min(job.due, now + HOUR)
    if any(need.reserved for need in needs):  # Other runs may leave their share unspent.
        job.due = min(job.due, now + MINUTE)
    if access.view(tx).revision != revision:  # What was seen may be newer than what was judged.
        job.due = now
    return True


def wait_until(job: JobRow, due: int, problem: str | None = None) -> None:
    job.waits_for, job.seen, job.due, job.problem = "", "", due, problem
