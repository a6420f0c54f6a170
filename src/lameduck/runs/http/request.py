"""One request, from the question whether it may go to the lesson of its response.

An adapter has it admitted, confirms a write as it leaves, and then says once how it ended:
`held_back`, `unsent`, `lost` or `conclude`.
"""

from collections.abc import Callable

from lameduck.capabilities import inner_calls
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.policy import Policy
from lameduck.core.responses import Kind, Reading, Scope, graphql
from lameduck.core.responses.challenges import is_a_challenge
from lameduck.core.responses.envelopes import Error, of_failure
from lameduck.core.responses.events import ErrorEvent
from lameduck.core.responses.headers import Pairs, gather
from lameduck.core.responses.lost import is_lost
from lameduck.core.responses.read import error_in, read_error, status_of_event
from lameduck.core.responses.reading import LASTING
from lameduck.core.responses.requests import HttpRequest, has_only_moved
from lameduck.core.standing import Source
from lameduck.core.times import micros, moment
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.runs.admission import Admitted, Verifying, current
from lameduck.runs.http import lessons
from lameduck.runs.http.check import Objection, RequestCheck, Setting
from lameduck.runs.http.client import Client
from lameduck.runs.http.replies import Disguise, Reply, reply_for
from lameduck.runs.http.step_requests import RefusedRequest, StepRequests, StreamProof
from lameduck.runs.http.target import Target
from lameduck.runs.http.unseen.noting import GuardedSend

NO_EFFECT = frozenset({401, 403, 407, 429, 529})
"""Statuses after which a write may be sent again by something that has not read the body."""
_NOT_SERVED = NO_EFFECT | {301, 302, 303, 307, 308}
_PLAIN = Reading(Kind.OK)


class HeldBack(Exception):
    """Raised deep inside a library, which would take one of its own errors for a fault to retry."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(str(inner_calls.refusal(verdict)))
        self.verdict = verdict


class GuardedRequest:
    def __init__(
        self,
        client: Client,
        access: Access,
        policy: Policy,
        call: Admitted | None,
        method: str,
        host: str,
        describe: Callable[[], HttpRequest],
    ) -> None:
        self._requests = StepRequests.of(call) if call else None
        # A client of another guard speaks for another caller, whose losses are not this run's.
        own = call if call and call.session.access is access else None
        if own and not (own.is_under_way or isinstance(own, Verifying)):
            own = None  # A task has outlived the step that started it.
        step = self._requests if own else None
        service = client.capability or (step.capability if step else host)
        self._setting = Setting(client, access, policy, own, step)
        self.target = Target(access.caller, service, method, describe)
        self._check = RequestCheck(self._setting, self.target, host)
        self.watched = bool(self._requests and self._requests.effect == "write")
        """It is a write in a step that must not be repeated."""
        self.watched &= self.target.writes
        self.unraised: RefusedRequest | None = None
        """A refusal that reaches the tool as a response: inside a success, or as a stand-in.

        If `admit` raises and has set it, the tool may have a fallback that goes by the status, so a
        library that returns errors should return the error's response.
        """
        self._mark = object()
        self._is_stray = current() is None
        """Even in a thread that one step started, it may be made for another."""
        self._under_way: GuardedSend | None = None
        if self._requests:
            self._requests.clients.add(client)

    def admit(self, disguise: Disguise) -> Flow[None]:
        """Wait out a passing limit, and raise for a request that is in vain or a repeat."""
        if (
            self.watched
            and self._requests
            and (earlier := self._requests.sent.repeats(self.target))
        ):
            raise self.repeat_refusal(disguise, earlier)
        try:
            objection = yield from self._check.ask()
        except BaseException as error:  # The tool gave up waiting, or the store is down.
            if self._requests:
                self._requests.sending(self.target)
                self._requests.refused(self.target, RefusedRequest(error))
            raise
        if self._requests:
            self._requests.sending(self.target)
        if objection:
            raise self._turn_away(objection, disguise)
        if self._is_stray and self.target.writes:
            self._setting.client.note_stray(self._mark, self._setting.access.clock.now())
        if self._requests:
            self._under_way = GuardedSend()
            if self.watched:
                self._requests.impatience.sending(self.target)

    def _end(self) -> None:
        self._check.end()
        if self._requests:
            self._requests.impatience.ended(self.target)

    def confirm(self) -> Flow[None]:
        """As a write leaves, since it may have waited for a connection or for a retry."""
        yield from self.refresh()
        self.raise_if_stopped()

    def refresh(self) -> Flow[None]:
        return self._check.refresh()

    def raise_if_stopped(self) -> None:
        if verdict := self._check.stop():
            raise HeldBack(verdict)

    def held_back(self, late: HeldBack, disguise: Disguise) -> Refused:
        """It did not leave after all. Returns the error for its caller."""
        self.left()
        self._end()
        self._setting.client.strays.pop(self._mark, None)
        return self._turn_away(Objection(late.verdict, []), disguise)

    def left(self) -> None:
        """It has been sent, or never will be. Whatever is sent from now on is something else."""
        if self._under_way:
            self._under_way.is_open = False

    @property
    def may_be_resent(self) -> bool:
        """Whether a retry beneath the adapter may send it again after its answer was lost."""
        return not self.watched or self.target.identity.idempotency_key is not None

    def repeat_refusal(self, disguise: Disguise, earlier: Reply) -> Refused:
        message = (
            f"{self.target.endpoint} was sent once in this step and may have taken effect, so it "
            "was not sent again. Give it an Idempotency-Key if the service heeds one, or declare "
            'the tool with effect="idempotent" if a repeat does no harm.'
        )
        return self._disguised(Refused(Code.OUTCOME_UNKNOWN, message), disguise, earlier)

    def _disguised(self, refused: Refused, disguise: Disguise, earlier: Reply | None) -> Refused:
        now = moment(self._setting.access.clock.now())
        return disguise(refused, reply_for(refused, earlier, now))

    def _turn_away(self, objection: Objection, disguise: Disguise) -> Refused:
        (verdict, remembered), target = objection, self.target
        refused, subject = inner_calls.refusal(verdict), verdict.reasons[0].capability
        replies = map(self._setting.client.replies.get, target.keys(subject))
        earlier = next(filter(None, replies), None) if subject else None
        refused = self._disguised(refused, disguise, earlier)
        refusal = RefusedRequest(refused)
        if self._setting.step and subject != target.itself:
            met = [
                (one.capability, one.standing) for one in remembered if one.capability == subject
            ]
            refusal.loss, refusal.stop = (met[0], None) if met else (None, verdict)
            narrow = subject != target.service and verdict.reasons[0].source == Source.ANSWER
            # Only once, so that a tool which loops until it is served is stopped.
            if narrow and not met and subject not in self._setting.step.holds.stood_in:
                self._setting.step.holds.stood_in.add(subject)
                refusal.hidden = (earlier.body if earlier else b"", refused)
                self.unraised = refusal
        if self._requests:
            if verdict.code == Code.RATE_LIMITED:
                self._requests.sent.met_a_fault(target, Reply(429))
            self._requests.refused(target, refusal)
        return refused

    def unsent(self, error: BaseException) -> None:
        """No connection was made, so the service has not seen it."""
        self.left()
        self._end()
        self._setting.client.strays.pop(self._mark, None)
        if self._requests:
            self._requests.sent.met_a_fault(self.target, Reply(None))
            self._requests.refused(self.target, RefusedRequest(error))

    def lost(self, reply: Reply = Reply(None)) -> None:  # noqa: B008
        """It may have been carried out, and no whole answer says so."""
        self.left()
        if self._requests:
            self._requests.sent.met_a_fault(self.target, reply)
            if self.watched:
                self._requests.sent.lost(self.target, reply)
        self._end()

    def repeated(self) -> None:
        """It was sent more than once, and the response speaks for the last time only."""
        if self._requests:
            self._requests.sending(self.target)

    def conclude(self, proof: object, status: int, headers: Pairs, body: bytes) -> Flow[bool]:
        """Learn from the response. Returns whether it should not be sent again soon.

        ``proof`` is what an error that is raised for this response carries: its headers.
        """
        self.left()
        if self._requests and status in _NOT_SERVED:
            self._requests.not_served()
        document = self.target.selectors.graphql
        error = error_in(status, body, graphql.first_field(document) if document else None)
        if self._requests and error is None:
            self._note_success(self._requests, status, headers)
        return self._heed(proof, status, headers, body, error)

    def _note_success(self, requests: StepRequests, status: int, headers: Pairs) -> None:
        to = gather(headers, everything=True).get("location") if status >= 300 else None
        if to and has_only_moved(self.target.request.url, status, to[0]):
            self._setting.client.strays.pop(self._mark, None)
            requests.moved(self.target)
        elif requests.effect == "write":
            requests.sent.worked(self.target)
            if to:
                requests.sent.redirected(self.target, status, to[0])

    def interrupted(self, proof: object, event: ErrorEvent) -> Flow[bool]:
        """Learn from the error that a concluded response's stream of events ended in."""
        error = of_failure(event.data)
        error.partial = not event.first
        now = moment(self._setting.access.clock.now())
        status = status_of_event(error, now, self._setting.client.rules)
        return self._heed(StreamProof(proof, event.data), status, (), event.data, error)

    def _heed(
        self, proof: object, status: int, headers: Pairs, body: bytes, error: Error | None
    ) -> Flow[bool]:
        setting, target, now = self._setting, self.target, self._setting.access.clock.now()
        reading = read_error(status, headers, error, moment(now), setting.client.rules)
        try:
            reports = [] if reading == _PLAIN else lessons.announced(setting, target, reading, now)
            if error is None:
                yield from lessons.lift(setting, target)
                if reading.sunset_at is None:
                    reports = lessons.outlived(setting, target, now) + reports
                if reports or self._check.tried:
                    yield from lessons.keep(setting, reports, self._check.tried, now)
                return False

            # Noted first, so that a store that fails cannot let a repeat through.
            unsure = reading.partial or reading.kind is Kind.TRANSIENT or is_lost(status)
            unsure = unsure and not reading.refused
            if unsure and self.watched and self._requests:
                self._requests.sent.lost(target, Reply(status, body))
            passing = reading.kind in (Kind.TRANSIENT, Kind.RATE_LIMITED)
            if self._requests and (passing or status == 401 or is_lost(status)):
                self._requests.sent.met_a_fault(target, Reply(status, body))
            reach = None
            signed_in = target.identity.credential.present
            if reading.scope is not Scope.URL or not is_a_challenge(status, headers, signed_in):
                reach = yield from lessons.reach_of(setting, target, reading, status, error, now)
            if reach:
                setting.client.keep_reply(target.key(*reach), Reply(status, body))
                reports += lessons.hold(setting, target, reach, now)
            if reading.refused or (reading.partial and not target.writes):
                refusal = RefusedRequest(proof, is_unauthorized=status == 401)
                self._note_refusal(refusal, reach, body if status < 400 else None)
            yield from lessons.keep(setting, reports, [], now)
        finally:
            self._end()
        wait = micros(reading.retry_at) - now if reading.retry_at else 0
        too_long = reading.kind is Kind.RATE_LIMITED and wait > setting.policy.spans.max_wait
        return reading.kind in LASTING or too_long or (unsure and not self.may_be_resent)

    def _note_refusal(
        self, refusal: RefusedRequest, reach: lessons.Reach | None, body: bytes | None
    ) -> None:
        """``body`` is given if the refusal came inside a success."""
        self._setting.client.strays.pop(self._mark, None)
        if self._requests is None:
            return
        # One record's loss is not its capability's, nor the run's.
        if reach and self._setting.step and reach.subject != self.target.itself:
            refusal.loss = reach
        if reach and reach.loss.lost and body is not None:
            message = f"{reach.subject} was refused inside a success: {reach.loss.reason}."
            refusal.hidden = (body, Refused(reach.loss.lost, message))
            self.unraised = refusal
        self._requests.refused(self.target, refusal)
