"""What needs a person, worked out from the store. Alerts and `status --check` both go by it."""

import shlex
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct

from lameduck.capabilities import model_ends
from lameduck.core.codes import LOSSES, Code
from lameduck.core.evidence import Evidence
from lameduck.core.masks import printable
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.standing import Source
from lameduck.core.steps import State
from lameduck.core.times import DAY, micros, show_time
from lameduck.store import changes, reports, runs, standings, steps
from lameduck.store.database import Tx
from lameduck.store.jobs import jobs, stuck

MOST = 100
"""Of each kind. The rest come up as these are dealt with."""
NEAR = 7 * DAY
_MOST_RUNNING = 10_000
_MOST_NAMED = 3

AlertKind = Literal["unknown_write", "denial", "changed_contract", "deadline", "job", "parked_run"]

_KINDS: dict[Code | None, AlertKind] = {
    Code.DENIED: "denial",
    Code.CREDENTIAL_EXPIRED: "denial",
    Code.CONTRACT_CHANGED: "changed_contract",
}
_LASTING = (
    Code.TOOL_RETIRED,
    Code.TOOL_WITHDRAWN,
    Code.DEPRECATED,
    Code.HANDOFF_REQUIRED,
    Code.GROUP_INCOMPLETE,
    Code.NO_MONITORING,
)


class Alert(Struct, frozen=True):
    """One thing that needs a person. It holds no argument, result or secret."""

    id: str
    """The same for as long as its cause lasts."""
    kind: AlertKind
    message: str
    run: str | None = None
    capability: str | None = None

    def __str__(self) -> str:
        return printable(self.message)


class Attention(NamedTuple):
    alerts: list[Alert]
    cut_short: set[str]
    """The kinds of which there may be more."""


def needed(tx: Tx, caller: str | None, now: int) -> Attention:
    """For one caller, or with None for all."""
    evidence = standings.of_caller(tx, caller) if caller else list(reports.evidence(tx))
    published = model_ends.of_used_models(tx, caller)
    losses = [one for one in evidence if _is_news(tx, one, caller)]
    told = {one.standing.lost for one in losses}
    found = [
        *_unknown_writes(tx, caller),
        *map(_loss, losses),
        *_jobs(tx, caller),
        *_changes(tx, caller, evidence),
        *_parked(tx, caller, [code for code in _KINDS if code and code not in told]),
        *filter(None, (_deadline(one, now) for one in evidence + published)),
    ]
    kinds: dict[str, list[Alert]] = {}
    for alert in {one.id: one for one in found}.values():
        kinds.setdefault(alert.kind, []).append(alert)
    alerts = [alert for some in kinds.values() for alert in some[:MOST]]
    return Attention(alerts, {kind for kind, some in kinds.items() if len(some) >= MOST})


def _unknown_writes(tx: Tx, caller: str | None) -> Iterator[Alert]:
    found, alive = stuck.unknown_writes(tx, caller, MOST), cache(tx.alive)
    for row in reports.runs_in(tx, RunState.RUNNING, _MOST_RUNNING, caller=caller):
        if len(found) < MOST and not alive(row.owner):
            lost = steps.in_state(tx, run_chain(row.id), State.STARTED, MOST)
            found += [(row.id, s.key, s.seq, s.capability) for s in lost if s.effect == "write"]
    for run, key, seq, capability in found:
        message = (
            f"Step {key!r} of run {run!r} may or may not have happened. Look in {capability}, "
            f"then say which: {shlex.join(['lameduck', 'resolve', run, key])} --happened"
        )
        yield Alert(f"unknown_write/{run}/{seq}", "unknown_write", message, run, capability)


def _is_news(tx: Tx, evidence: Evidence, caller: str | None) -> bool:
    """An operator knows of a revocation of their own. It is news only while it stops a run."""
    standing = evidence.standing
    if standing.lost is None or standing.lost not in _KINDS:
        return False
    if standing.kind != Source.OPERATOR:
        return True
    return bool(stuck.parked_for(tx, standing.lost, caller, 1, timeless=False))


def _loss(evidence: Evidence) -> Alert:
    name, standing = evidence.capability, evidence.standing
    assert standing.lost is not None
    kind = _KINDS[standing.lost]
    reason = f": {standing.reason.rstrip('.')}" if standing.reason else ""
    message = (
        f"{name} {LOSSES[standing.lost]} (caller: {evidence.caller}, source: {standing.kind})"
        f"{reason}. Work that needs it waits until that is mended."
    )
    return Alert(f"{kind}/{evidence.caller}/{name}", kind, message, capability=name)


def _changes(tx: Tx, caller: str | None, evidence: list[Evidence]) -> Iterator[Alert]:
    """One for each server, since an upgrade may change all of its tools. None quotes the server."""
    own = {one.capability for one in evidence if one.caller == caller}
    servers: dict[str, list[changes.ContractChange]] = {}
    for seen in changes.unacknowledged(tx):
        if caller is None or seen.capability in own:
            servers.setdefault(seen.capability.partition("/")[0], []).append(seen)
    for server, found in servers.items():
        names = list(dict.fromkeys(seen.capability for seen in found))
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        message = (
            f"{', '.join(names[:_MOST_NAMED])}{more} changed. See how with lameduck status, "
            f"then: {shlex.join(['lameduck', 'acknowledge', server])}"
        )
        latest = max(seen.seen for seen in found)
        name = names[0] if len(names) == 1 else f"{server}/*"
        yield Alert(f"changed_contract/{server}/{latest}", "changed_contract", message, None, name)


def _deadline(evidence: Evidence, now: int) -> Alert | None:
    name, deadline = evidence.capability, evidence.standing.deadline
    if deadline is None or not now < micros(deadline) <= now + NEAR:
        return None
    message = f"{name} ends at {show_time(deadline)}."
    if evidence.standing.successor:
        message += f" Its successor is {evidence.standing.successor}."
    return Alert(f"deadline/{name}/{deadline.date()}", "deadline", message, capability=name)


def _jobs(tx: Tx, caller: str | None) -> Iterator[Alert]:
    for job in jobs.with_problems(tx, caller, MOST):
        message = f"Run {job.run!r} of the job {job.name} {job.problem}"
        sort = str(job.problem).split()[0]  # A job that gives up after a warning is news again.
        yield Alert(f"job/{job.run}/{sort}", "job", message, job.run)


def _parked(tx: Tx, caller: str | None, also: list[Code]) -> Iterator[Alert]:
    """The runs that no passing of time will bring back."""
    for code in (*also, *_LASTING, Code.QUOTA_EXHAUSTED):
        kind = _KINDS.get(code, "parked_run")
        for run in stuck.parked_for(tx, code, caller, MOST, timeless=code == Code.QUOTA_EXHAUSTED):
            if handoff := runs.handoff(tx, run):
                message = f"Run {run!r} is parked. {handoff.reason}"
                name = handoff.findings[0].capability
                yield Alert(f"{kind}/{run}/{code}", kind, message, run, name)
