"""The deprecation rule: work must end strictly before a capability does."""

from collections.abc import Callable
from datetime import datetime

from lameduck.core.codes import LOSSES, Code
from lameduck.core.estimate import Estimate
from lameduck.core.policy import Policy
from lameduck.core.standing import Standing
from lameduck.core.times import micros, show_span, show_time
from lameduck.core.verdict import Action, DeprecationVerdict, Finding, Need, Topic

_ORDER = list(DeprecationVerdict)


def deprecation(
    need: Need, policy: Policy, now: int, duration: Callable[[], Estimate], handed_off: bool
) -> tuple[DeprecationVerdict, list[Finding]]:
    worst, findings = DeprecationVerdict.NO_DEPRECATION, []
    for evidence in need.evidence:
        if not evidence.standing.ending:
            continue
        if evidence.standing.deadline and evidence.due_for_a_test(now):
            worst = max(worst, DeprecationVerdict.CAN_COMPLETE, key=_ORDER.index)
            findings.append(_to_be_tested(need, evidence.standing, evidence.standing.deadline))
            continue
        for verdict, finding in _judge(need, evidence.standing, policy, now, duration):
            if verdict is DeprecationVerdict.DEPRECATION_IMMINENT and handed_off:
                verdict = DeprecationVerdict.HANDOFF_REQUIRED
            worst = max(worst, verdict, key=_ORDER.index)
            findings.append(finding)
    return worst, findings


def _to_be_tested(need: Need, standing: Standing, deadline: datetime) -> Finding:
    message = f"An answer put the end of {need.capability} at {show_time(deadline)}."
    message += " One call will show whether that still holds."
    about = (standing.source, standing.cutoff, deadline, standing.successor)
    return Finding(need.capability, Topic.SCHEDULE, Action.PROCEED, None, message, *about)


def _judge(
    need: Need, standing: Standing, policy: Policy, now: int, duration: Callable[[], Estimate]
) -> list[tuple[DeprecationVerdict, Finding]]:
    name, needed = need.capability, need.left + need.undo > 0
    found: list[tuple[DeprecationVerdict, Finding]] = []
    fits, too_late = DeprecationVerdict.CAN_COMPLETE, DeprecationVerdict.DEPRECATION_IMMINENT

    def find(
        verdict: DeprecationVerdict,
        action: Action,
        code: Code | None,
        message: str,
        end: datetime | None = standing.deadline,
    ) -> None:
        if standing.reason and standing.granted:
            message = f"{message} Reason: {standing.reason.rstrip('.')}."
        about = (standing.source, standing.cutoff, end, standing.successor)
        found.append((verdict, Finding(name, Topic.SCHEDULE, action, code, message, *about)))

    for end, subject, loss in (
        (standing.deadline, name, standing.loss or Code.TOOL_RETIRED),
        (standing.credential_expires, f"The credential for {name}", Code.CREDENTIAL_EXPIRED),
    ):
        if end is None:
            continue
        time_left = micros(end) - now
        if time_left <= 0:
            action = Action.HALT if needed else Action.PROCEED
            message = f"{name} {LOSSES[loss]} since {show_time(end)}."
            find(DeprecationVerdict.RETIRED, action, loss, message, end)
            continue
        ends = f"{subject} ends at {show_time(end)}, in {show_span(time_left)}"
        if not needed and not need.in_flight:
            find(fits, Action.PROCEED, None, f"{ends}; no calls to it are left.", end)
            continue
        work, margin = duration(), policy.spans.margin
        takes = f"{ends}; the work left takes up to {show_span(work.length)} ({work.basis})"
        takes += f", plus a margin of {show_span(margin)}"
        if work.length + margin < time_left:
            find(fits, Action.PROCEED, None, f"{takes}, so it fits.", end)
        elif policy.accept_risk:
            accepted = f"{takes}. Risk accepted: {policy.accept_risk}."
            find(too_late, Action.PROCEED, Code.HANDOFF_REQUIRED, accepted, end)
        else:
            message = f"{takes}, so it does not fit."
            find(too_late, Action.HAND_OFF, Code.HANDOFF_REQUIRED, message, end)

    if standing.withdrawing:
        verdict, action = (too_late, Action.HAND_OFF) if needed else (fits, Action.PROCEED)
        find(verdict, action, Code.HANDOFF_REQUIRED, f"{name} is being withdrawn now.")
    retired = standing.deadline is not None and now >= micros(standing.deadline)
    closed = standing.cutoff and now >= micros(standing.cutoff) and not retired
    if standing.cutoff and closed and needed and not need.depends:
        message = f"{name} is closed to new work since {show_time(standing.cutoff)}."
        find(fits, Action.HAND_OFF, Code.DEPRECATED, message)
    elif not (standing.deadline or standing.withdrawing) and (
        standing.deprecated or standing.cutoff
    ):
        find(fits, Action.PROCEED, None, f"{name} is deprecated; its deadline is not known.")
    return found
