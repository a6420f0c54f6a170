"""What the exception of a client that is not guarded teaches.

It shows the loss, and never that nothing happened: the step may have made other requests before.
Nor can one request be held back, so a loss that is to stop anything is one of the capability.
"""

from contextlib import suppress

from lameduck.capabilities import widening
from lameduck.core.codes import Code
from lameduck.core.evidence import parts
from lameduck.core.raised import causes
from lameduck.core.responses import Kind, Scope, requests, standing_of
from lameduck.core.responses.exceptions import response_in
from lameduck.core.responses.read import error_in, read_error
from lameduck.core.streaks import Subjects
from lameduck.core.times import moment
from lameduck.effects.flow import Flow
from lameduck.errors import Refused, StoreError
from lameduck.runs.admission import Admitted
from lameduck.runs.http.step_requests import StepRequests


def failed(call: Admitted, error: BaseException) -> Flow[None]:
    """Add what the error of a step's function shows to the call's reports."""
    seen = call.had_no_effect
    if isinstance(seen, StepRequests) and seen.carried_by(error):
        return
    if any(isinstance(one, Refused) for one in causes(error)):
        return
    response = next(filter(None, map(response_in, causes(error))), None)
    if response is None or (said := error_in(response.status, response.body)) is None:
        return
    access, capability, request = call.session.access, call.step.capability, response.request
    now = moment(access.clock.now())
    reading = read_error(response.status, response.pairs, said, now, access.rules)
    loss = next((one for one in parts(standing_of(reading, now)) if one.lost), None)
    if loss is None or not reading.refused:
        return
    model = requests.select(request).model if request else None
    known = reading.scope is not Scope.URL
    if reading.scope is Scope.OPERATION and model and loss.lost != Code.DENIED:
        call.reports.append((requests.model_capability(model), loss))
    elif reading.scope is Scope.SERVICE or (known and reading.kind is Kind.RATE_LIMITED):
        call.reports.append((capability, loss))
    elif known or not (request and _is_about_itself(request, reading.kind, said.message)):
        if known:  # It is shown, and stops other calls only if they keep meeting it.
            call.reports.append((f"{capability} CALL /{call.step.tool}"[:200], loss))
        with suppress(StoreError):  # The step's outcome matters more.
            counting = widening.refused(access, _subjects(call), loss, names_operation=known)
            if wider := (yield from counting):
                call.reports.append(wider)


def worked(call: Admitted) -> Flow[None]:
    """A step that works ends the refusals in a row."""
    with suppress(StoreError):
        yield from widening.worked(call.session.access, _subjects(call))


def _subjects(call: Admitted) -> Subjects:
    step = call.step
    name = step.capability
    return Subjects(step.digest, name, name, credential="unguarded", writes=step.effect != "read")


def _is_about_itself(request: requests.HttpRequest, kind: Kind, message: str) -> bool:
    record_is_gone = kind is Kind.RETIRED and requests.names_a_record(request.url)
    return record_is_gone or requests.quotes_an_argument(request, message)
