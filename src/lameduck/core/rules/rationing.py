"""The quota rule: wait where resets make the work fit, and stop before it where they do not."""

from lameduck.core import quota
from lameduck.core.codes import Code
from lameduck.core.evidence import Evidence
from lameduck.core.policy import Policy
from lameduck.core.standing import Source
from lameduck.core.times import micros, moment, show_span, show_time
from lameduck.core.verdict import Action, Finding, Need, Topic


def rationing(need: Need, policy: Policy, now: int, next_up: bool) -> tuple[int, list[Finding]]:
    """The time that the need will spend waiting. Only the call that is next up waits now."""
    waiting, findings = 0, []
    if need.left + need.undo:
        for evidence in need.evidence:
            for rule in (_rate_limit, _brownout, _quota):
                if found := rule(need, evidence, policy, now, next_up):
                    waiting = max(waiting, found[0])
                    findings.append(found[1])
    return waiting, findings


def _rate_limit(
    need: Need, evidence: Evidence, policy: Policy, now: int, next_up: bool
) -> tuple[int, Finding] | None:
    standing = evidence.standing
    if standing.lost != Code.RATE_LIMITED:
        return None
    retry = evidence.retry or (standing.retry_at and micros(standing.retry_at))
    if (retry and retry <= now) or evidence.misdated(now):
        return None
    retry = evidence.expected_back or retry
    message = f"{need.capability} is rate limited"
    message += f" until {show_time(retry)}." if retry else "."
    return _wait(need, evidence, policy, now, next_up, retry or None, message)


def _brownout(
    need: Need, evidence: Evidence, policy: Policy, now: int, next_up: bool
) -> tuple[int, Finding] | None:
    for outage in evidence.standing.brownouts:
        if micros(outage.start) <= now < micros(outage.end):
            message = f"{need.capability} is in a brownout, a planned outage before its retirement."
            message += f" Try again at {show_time(outage.end)}."
            return _wait(need, evidence, policy, now, next_up, micros(outage.end), message)
    return None


def _wait(
    need: Need,
    evidence: Evidence,
    policy: Policy,
    now: int,
    next_up: bool,
    retry: int | None,
    message: str,
) -> tuple[int, Finding]:
    if not retry or retry - now > policy.spans.max_wait:
        action = Action.HAND_OFF
    else:
        action = Action.WAIT if next_up else Action.PROCEED
    finding = _finding(need, evidence, action, Code.RATE_LIMITED, message, retry)
    return (retry or now) - now, finding


def _quota(
    need: Need, evidence: Evidence, policy: Policy, now: int, next_up: bool
) -> tuple[int, Finding] | None:
    operators = evidence.standing.kind == Source.OPERATOR
    supply = quota.supply(evidence, now, need.promised if operators else 0)
    calls = need.left + need.undo
    if supply is None or calls + need.reserved <= supply.available:
        return None
    message = f"{need.capability} has quota for {supply.available} more calls"
    if need.reserved:
        message += f", of which other work needs {need.reserved}"
    message += f"; this work needs {need.left}"
    message += f", and {need.undo} to undo its group." if need.undo else "."
    plan = quota.plan(supply, calls + need.reserved, now)
    if plan is None or plan.longest_wait > policy.spans.max_wait:
        retry = plan and plan.retry
        window = sum(count for _, count in supply.refills)
        if 0 < window < calls and supply.period > policy.spans.max_wait:
            retry = None
            message += (
                f" That can never fit at once, as a window holds {window}. Spread it over "
                "several: with run.map and no needs for it, or with partial=True."
            )
        if retry:
            message += f" More comes at {show_time(retry)}."
        return 0, _finding(need, evidence, Action.HAND_OFF, Code.QUOTA_EXHAUSTED, message, retry)
    message += f" It will wait {show_span(plan.waiting)} in all for resets."
    if supply.available or not next_up:
        return plan.waiting, _finding(need, evidence, Action.PROCEED, None, message, None)
    refill = supply.refills[0][0]
    return plan.waiting, _finding(need, evidence, Action.WAIT, Code.RATE_LIMITED, message, refill)


def _finding(
    need: Need, evidence: Evidence, action: Action, code: Code | None, text: str, retry: int | None
) -> Finding:
    at = None if retry is None else moment(retry)
    source = evidence.standing.source
    calls = need.left + need.undo if action is Action.HAND_OFF else None
    return Finding(
        need.capability, Topic.QUOTA, action, code, text, source, retry_at=at, calls=calls
    )
