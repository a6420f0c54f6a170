"""The downgrade rule: what was lost, whether it was announced, and whether anyone is looking."""

from lameduck.core.codes import LOSSES, Code
from lameduck.core.evidence import Evidence
from lameduck.core.policy import Policy
from lameduck.core.standing import Source
from lameduck.core.times import micros, moment, show_time
from lameduck.core.verdict import Action, DowngradeVerdict, Finding, Need, Topic


def downgrade(
    need: Need, policy: Policy, now: int, *, writes: bool, blind: bool
) -> tuple[DowngradeVerdict, list[Finding]]:
    """``blind`` says that there is no fresh evidence, or that a probe fails."""
    findings: list[Finding] = []
    lost: set[str] = set()
    announced: set[str] = set()
    foretold = False
    for evidence in need.evidence:
        standing = evidence.standing
        notice = standing.kind == Source.NOTICE
        foretold = foretold or (notice and standing.ending)
        gone = standing.deadline is not None and now >= micros(standing.deadline)
        loss = standing.lost or (standing.loss or Code.DENIED if notice and gone else None)
        if loss and loss != Code.RATE_LIMITED:
            what = "quota" if loss == Code.QUOTA_EXHAUSTED else "access"
            (announced if notice else lost).add(what)
            if standing.lost:
                findings.append(_loss(need, evidence, loss, now))
        if notice and standing.rationed:
            announced.add("quota")
        elif standing.cut_from is not None and standing.observed:
            lost.add("quota")
            to = standing.remaining if standing.limit is None else standing.limit
            cut = f"The quota of {need.capability} fell from {standing.cut_from} to {to}."
            findings.append(
                Finding(need.capability, Topic.LOSS, Action.PROCEED, None, cut, standing.source)
            )
    if blind:
        findings.append(_blind(need, policy, writes))
    if lost - announced:
        return DowngradeVerdict.DOWNGRADE_DETECTED, findings
    if announced or foretold:
        return DowngradeVerdict.NOTIFICATION_RECEIVED, findings
    if blind:
        return DowngradeVerdict.NO_MONITORING, findings
    return DowngradeVerdict.CAPABILITIES_STABLE, findings


def _loss(need: Need, evidence: Evidence, loss: Code, now: int) -> Finding:
    standing = evidence.standing
    message = f"{need.capability} {LOSSES[loss]} (source: {standing.kind})"
    message += f": {standing.reason.rstrip('.')}." if standing.reason else "."
    action, retry = Action.HALT, standing.retry_at
    if not need.left + need.undo:
        action, message = Action.PROCEED, f"{message} The work left does not need it."
    elif evidence.retry is not None and (now >= evidence.retry or evidence.misdated(now)):
        action, message = Action.PROCEED, f"{message} One call will show whether that still holds."
    elif evidence.retry is not None:
        retry = moment(evidence.expected_back or evidence.retry)
        if standing.retry_at:
            message += f" Try again at {show_time(retry)}."
    about = (standing.source, None, standing.deadline, standing.successor, retry)
    return Finding(need.capability, Topic.LOSS, action, loss, message, *about)


def _blind(need: Need, policy: Policy, writes: bool) -> Finding:
    if need.probe_failure:
        message = f"The probe of {need.capability} fails: {need.probe_failure.rstrip('.')}."
    else:
        message = f"There is no fresh evidence about {need.capability}."
    action = Action.PROCEED
    if need.left + need.undo and (policy.require_monitoring or (need.probe_failure and writes)):
        if policy.accept_risk:
            message += f" Risk accepted: {policy.accept_risk}."
        else:
            action = Action.HALT
    return Finding(need.capability, Topic.MONITORING, action, Code.NO_MONITORING, message)
