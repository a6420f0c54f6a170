"""What a tool's answer teaches about other calls, in the proxy and the client alike."""

from msgspec.structs import replace

from lameduck.capabilities import widening
from lameduck.capabilities.access import Access
from lameduck.core import codes
from lameduck.core.mcp.reader import ToolAnswer
from lameduck.core.responses import Kind, Scope, standing_of
from lameduck.core.responses.reading import LOSSES
from lameduck.core.standing import Standing
from lameduck.core.streaks import Subjects, signs_in
from lameduck.core.times import moment
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.flow import Flow


def learn(
    access: Access, subjects: Subjects, answer: ToolAnswer
) -> Flow[list[tuple[str, Standing]]]:
    """Count the answer. Returns the losses to report with the call's outcome."""
    reading = answer.reading
    if reading.kind is Kind.OK:
        yield from widening.worked(access, subjects)
        if signs_in(subjects.operation):
            yield from widening.doubt(access, subjects.service)
    elif reading.kind is Kind.CALLER_ERROR:
        yield from widening.failed(access, subjects)
    if reading.kind not in LOSSES or answer.stated:
        return []
    loss = standing_of(reading, moment(access.clock.now()))
    repeated = yield from widening.refused(access, subjects, loss, alone=answer.alone)
    certain = not (answer.plain or answer.alone)
    known = reading.scope is not Scope.URL and not answer.alone
    if known and reading.scope is Scope.SERVICE and (certain or repeated):
        return [(subjects.service, loss)]
    if repeated:
        return [repeated]
    if certain and (known or reading.kind is Kind.RATE_LIMITED):
        return [(subjects.operation, loss)]
    if reading.kind is Kind.RATE_LIMITED:
        return [(subjects.operation, replace(loss, retry_at=None))]  # a pause, and never a stop
    return []


def stop(
    access: Access, capability: str, answer: ToolAnswer, learned: list[tuple[str, Standing]]
) -> Verdict | None:
    """A run that meets a dead credential or a spent quota parks, before others are stopped."""
    reading = answer.reading
    of_the_account = reading.kind in (Kind.CREDENTIAL_EXPIRED, Kind.QUOTA_EXHAUSTED)
    sure = of_the_account and reading.refused and not (answer.plain or answer.alone)
    if not sure or any(seen.lost for _, seen in learned):
        return None
    loss = standing_of(reading, moment(access.clock.now())).lost or codes.Code.DENIED
    why = f"{capability} {codes.LOSSES[loss]}: {reading.reason}."
    about = (Topic.LOSS, Action.HALT, loss, why)
    return Verdict.of([Finding(capability, *about, retry_at=reading.retry_at)])
