"""The receipts that a verdict leaves in a run's chain. Each finding is recorded once."""

from lameduck.core.receipts import Kind
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.flow import include
from lameduck.runs.session import Session
from lameduck.store import receipts
from lameduck.store.database import Tx

_KINDS = {
    Topic.SCHEDULE: Kind.SCHEDULE,
    Topic.LOSS: Kind.DELTA,
    Topic.QUOTA: Kind.DELTA,
    Topic.MONITORING: Kind.MONITORING,
    Topic.LEASE: Kind.FOOTPRINT,
}


def _key(finding: Finding) -> tuple[object, ...]:
    stops = finding.action in (Action.HAND_OFF, Action.HALT)
    return (
        finding.capability,
        finding.topic,
        finding.code,
        finding.source,
        finding.deadline,
        stops,
    )


def unrecorded(session: Session, verdict: Verdict) -> list[Finding]:
    return [finding for finding in verdict.findings if _key(finding) not in session.entry.noted]


def record(tx: Tx, session: Session, verdict: Verdict, now: int) -> None:
    by_kind: dict[Kind, list[Finding]] = {}
    for finding in unrecorded(session, verdict):
        include(tx, session.entry.noted, _key(finding))
        by_kind.setdefault(_KINDS[finding.topic], []).append(finding)
    for kind, findings in by_kind.items():
        names = {finding.capability or "" for finding in findings}
        verdicts = verdict.deprecation if kind is Kind.SCHEDULE else verdict.downgrade
        facts = {"findings": findings, "verdicts": {name: verdicts[name] for name in sorted(names)}}
        if kind is Kind.DELTA:
            facts["perceived"] = "granted, with enough quota"
        receipts.append(tx, session.chain, kind, now, facts, signed=kind is Kind.DELTA)
    if Kind.SCHEDULE in by_kind and not verdict.stops:
        plan = {
            "plan": "finish",
            "left": {name: session.plan.left(name) for name in session.plan.totals},
        }
        receipts.append(tx, session.chain, Kind.COMPLETION, now, plan)
