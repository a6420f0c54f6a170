"""What a response teaches, and how far that reaches."""

from typing import NamedTuple

from lameduck.capabilities import learning, widening
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.evidence import SCHEDULE, Evidence, parts
from lameduck.core.receipts import capability_chain
from lameduck.core.responses import Kind, Reading, Scope, requests, standing_of
from lameduck.core.responses.envelopes import Error
from lameduck.core.standing import Source, Standing
from lameduck.core.times import moment
from lameduck.effects.flow import Flow, transact
from lameduck.runs.http.announcements import Reports
from lameduck.runs.http.check import Setting
from lameduck.runs.http.target import Target
from lameduck.store.database import Mode, Tx


class Reach(NamedTuple):
    """A loss, and what it is a loss of."""

    subject: str
    loss: Standing


def reach_of(
    setting: Setting, target: Target, reading: Reading, status: int, error: Error, now: int
) -> Flow[Reach | None]:
    """A known code says how far a loss reaches. Any other widens as it is repeated."""
    loss = next((one for one in parts(standing_of(reading, moment(now))) if one.lost), None)
    if loss and reading.scope is Scope.SERVICE:
        return Reach(target.service, target.mark(loss))
    if loss and (reading.scope is Scope.OPERATION or loss.lost == Code.RATE_LIMITED):
        # A scope is missing for an endpoint, whichever model is asked for.
        model = target.model if loss.lost != Code.DENIED else None
        return Reach(model or target.endpoint, target.mark(loss))

    model = target.selectors.model
    names_model = model is not None and status in (400, 404) and error.says_is_unknown(model)
    suspected = loss
    if names_model and loss is None:
        reason = f"HTTP {status} for this model, several times in a row"
        suspected = Standing(
            granted=False, loss=Code.TOOL_RETIRED, reason=reason, source=Source.ANSWER
        )
    if suspected is None:
        return None
    record_is_gone = reading.kind is Kind.RETIRED and requests.names_a_record(target.request.url)
    quoted = not names_model and requests.quotes_an_argument(target.request, error.message)
    if not (record_is_gone or quoted):
        if reading.kind is Kind.RETIRED and setting.step and setting.step.has_successor:
            return Reach(target.endpoint, target.mark(suspected))  # Its end was to be expected.
        wider = yield from widening.refused(
            setting.access, target.subjects, suspected, names_operation=names_model
        )
        if wider:
            return Reach(wider[0], target.mark(wider[1]))
    return Reach(target.itself, target.mark(loss)) if loss else None


def hold(setting: Setting, target: Target, reach: Reach, now: int) -> Reports:
    """Remember a loss. Returns what is to be stored whatever becomes of the step."""
    (client, _, _, _, step), (subject, loss) = setting, reach
    if subject == target.itself or not _has_room(setting, target, subject):
        client.holds.add(target.key(target.itself, loss), target.itself, loss, now)
        return []
    if step is None:
        return [reach]
    step.holds.add(target.key(subject, loss), subject, loss, now)
    if subject not in (target.service, step.capability) and loss.lost != Code.RATE_LIMITED:
        step.narrow_losses[subject] = loss
    # Otherwise it counts only if the step fails for it, since the tool may have a fallback.
    return [reach] if subject == client.capability and subject != target.model else []


def lift(setting: Setting, target: Target) -> Flow[None]:
    """The request worked, so what it was held for is over."""
    client, access, _, _, step = setting
    if client.holds and target.writes:
        client.holds.clear()  # it may have made the record, or granted the access
    elif client.holds:
        client.holds.lift(*target.keys(target.itself))
    if step and step.holds:
        subjects = [name for name in (target.service, target.model, target.endpoint) if name]
        step.holds.lift(*target.keys(*subjects))
        step.retract(subjects)
    if access.last_view.streaks:
        yield from widening.worked(access, target.subjects)


def announced(setting: Setting, target: Target, reading: Reading, now: int) -> Reports:
    """The counts and the sunset in a response, each under the name that it is true of."""
    client, memory = setting.client, setting.client.announcements
    memory.forget_if_full()
    tokens = memory.tokens(target, reading)
    # Whether a host or one of its endpoints is the capability, only its user can say.
    named = setting.step is not None or client.capability is not None
    ending = target.model or target.service
    if not (named or target.model) and (reading.deprecated or reading.sunset_at):
        ending = target.endpoint
    if reading.kind is Kind.OK and not setting.step and not memory.is_news(ending, reading, now):
        return []
    reports = memory.count(target, reading, tokens, now) if tokens else []
    for part in parts(standing_of(reading, moment(now))):
        if part.rationed:
            reports += memory.count(target, reading, part, now)
        elif part.ending and not memory.is_one_resources(target, reading):
            reports.append((ending, part))
    return [(name, said) for name, said in reports if _has_room(setting, target, name)]


def outlived(setting: Setting, target: Target, now: int) -> Reports:
    """A sunset that was due for a test, and that a call which worked did not repeat."""
    name = target.model or target.service
    sunset = setting.client.stored(setting.access.last_view, name).sunset
    if sunset and sunset.standing.deadline and sunset.due_for_a_test(now):
        return [(name, Standing(source=SCHEDULE))]
    return []


def keep(setting: Setting, reports: Reports, overturned: list[Evidence], now: int) -> Flow[None]:
    """In a step, reports are stored with its outcome."""
    if setting.step:
        for name, standing in reports:
            setting.step.report(name, standing)
        reports = []
    if reports or overturned:
        access = setting.access
        yield from transact(access.store, Mode.WRITE, _record, access, reports, overturned, now)


def _has_room(setting: Setting, target: Target, subject: str) -> bool:
    view = setting.access.last_view
    known = subject == target.service or subject in view.by_name
    return known or setting.client.stored(view, target.service).has_room


def _record(tx: Tx, access: Access, reports: Reports, worked: list[Evidence], now: int) -> None:
    for name in sorted({*(name for name, _ in reports), *(one.capability for one in worked)}):
        tx.lock(capability_chain(name))
    learning.overturn(tx, worked, now)
    for name, standing in reports:
        learning.record(tx, access.caller, name, standing, now)
    access.view(tx)
