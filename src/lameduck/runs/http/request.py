"""One request, from the question whether it may go to the lesson of its response."""

import re
from collections.abc import Callable
from dataclasses import replace as replace_policy
from functools import cached_property

from msgspec.structs import replace

from lameduck.capabilities import learning
from lameduck.capabilities.access import Access
from lameduck.capabilities.gate import Gate
from lameduck.core.codes import LOSSES, Code
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import Evidence, parts
from lameduck.core.policy import Policy
from lameduck.core.receipts import capability_chain
from lameduck.core.responses import Kind, Reading, Scope, read_response, requests, standing_of
from lameduck.core.responses.headers import Pairs
from lameduck.core.responses.reading import LASTING
from lameduck.core.standing import Source, Standing
from lameduck.core.steps import UNDO
from lameduck.core.times import SECOND, micros, moment
from lameduck.core.verdict import Action, Verdict
from lameduck.effects.flow import Flow, sleep_until, transact
from lameduck.errors import Refused
from lameduck.runs.admission import Admitted
from lameduck.runs.http.client import Client, gates
from lameduck.runs.http.holds import Key
from lameduck.runs.http.step_requests import RefusedRequest, StepRequests
from lameduck.store import standings
from lameduck.store.database import Mode, Tx

MOST_OPERATIONS = 256
"""Operations of one capability that get a standing of their own in the store."""
_WHOSE = re.compile(r"\(credential ([0-9a-f]+)\)")
_PLAIN = Reading(Kind.OK)

Reports = list[tuple[str, Standing]]


class GuardedRequest:
    """``describe`` is called only once something is lost: an ordinary request needs no name."""

    def __init__(
        self,
        client: Client,
        access: Access,
        policy: Policy,
        call: Admitted | None,
        method: str,
        host: str,
        describe: Callable[[], requests.HttpRequest],
    ) -> None:
        self._client, self._access, self._policy, self._describe = client, access, policy, describe
        self._writes = method not in requests.SAFE_METHODS
        self._requests = StepRequests.of(call) if call else None
        # A client of another guard speaks for another caller, whose losses are not this run's.
        self._call = call if call and call.session.access is access else None
        self._step = self._requests if self._call else None
        self._name = client.capability or (self._step.capability if self._step else host)
        self._tried: list[Evidence] = []

    @cached_property
    def _identity(self) -> requests.Identity:
        return requests.identify(self._describe())

    def _subject(self, scope: Scope) -> str:
        """What a loss of this reach is a loss of."""
        if scope is Scope.URL:
            return f"This one request to {self._name}"
        return self._name if scope is Scope.SERVICE else f"{self._name} {self._identity.operation}"

    def _key(self, scope: Scope) -> Key:
        reach = self._identity.exact if scope is Scope.URL else self._subject(scope)
        return Key(self._access.caller, self._identity.credential, reach)

    def admit(self, error: Callable[[], type[Refused]]) -> Flow[None]:
        """Wait out a passing limit, and raise an ``error()`` for a request that is in vain."""
        access, client, step = self._access, self._client, self._step
        judged = step is not None and step.capability == self._name  # as the step began
        if not judged:
            yield from self._look()
        stored = not judged and client.known(access.last_view, self._name)[0]
        while stored or client.holds or (step and step.holds):
            held = client.holds.find(self._key(Scope.URL))
            held += step.holds.find(*map(self._key, Scope)) if step else ()
            if not stored and not held:
                break
            mode = Mode.WRITE if stored else Mode.READ
            verdict = yield from transact(access.store, mode, self._ask, stored, held)
            if verdict.action is Action.PROCEED:
                break
            if verdict.action is not Action.WAIT or verdict.retry_at is None:
                raise self._turn_away(verdict, error())
            yield from sleep_until(access.clock, micros(verdict.retry_at))
        if not judged:
            yield from self._note_use()
        if self._requests:
            self._requests.sending(self._writes)

    def _look(self) -> Flow[None]:
        """A write goes by the standings as they are, and a read as they were a second ago."""
        access, client = self._access, self._client
        if access.unstored_limits:
            yield from access.store_limits()
        now, (whose, at) = access.clock.now(), client.looked
        if self._writes or whose is not access or not 0 <= now - at < SECOND:
            yield from transact(access.store, Mode.READ, access.view)
            client.looked = (access, now)

    def _note_use(self) -> Flow[None]:
        """A run that has used a capability may go on with it after a cutoff."""
        store, name = self._access.store, self._name
        if self._call and name not in self._call.session.plan.depends:
            yield from transact(store, Mode.WRITE, self._call.session.plan.depend_on, name)
        elif not self._call and not self._client.mentioned:
            yield from transact(store, Mode.WRITE, standings.mention, name, self._access.caller)
            self._client.mentioned = True

    def _ask(self, tx: Tx, stored: bool, held: list[Evidence]) -> Verdict:
        """``held`` are the losses that only this process remembers."""
        access, call = self._access, self._call
        gate = Gate(tx, access.caller, access.clock.now(), access.applies, access.view(tx))
        undoing = call is not None and call.step.key.startswith(UNDO)
        depends = undoing or (call is not None and self._name in call.session.plan.depends)
        found: dict[str, list[Evidence]] = {}
        if stored:
            operation = self._subject(Scope.OPERATION)
            found[self._name] = gate.standings(self._name)
            found[operation] = [e for e in gate.standings(operation) if e.capability == operation]
        needs = [
            gate.load(name, depends=depends, evidence=list(filter(self._binds, evidence)))
            for name, evidence in found.items()
        ]
        remembered = [gate.load(one.capability, depends=True, evidence=[one]) for one in held]
        verdict = gate.judge(
            needs + remembered,
            replace_policy(self._policy, margin=0, require_monitoring=False),
            lambda: Estimate(0, "one request"),
            run=call.session.id if call else "",
            reservations=not undoing,
        )
        if verdict.action is Action.PROCEED:
            for need in needs:
                gate.charge(need)
            self._tried = [one for of in found.values() for one in of if one.retry is not None]
        return verdict

    def _binds(self, evidence: Evidence) -> bool:
        return gates(evidence) and self._is_about_us(evidence.standing)

    def _is_about_us(self, standing: Standing) -> bool:
        """A renewed token or another key is not held back by what the old one met."""
        whose = _WHOSE.search(standing.reason or "") if standing.observed else None
        return whose is None or whose[1] == self._identity.credential

    def _turn_away(self, verdict: Verdict, error: type[Refused]) -> Refused:
        code, why = verdict.code or Code.DENIED, verdict.reasons[0]
        message = " ".join([*(one.message for one in verdict.reasons), "Nothing was sent."])
        refused = error(code, message, successor=verdict.successor, retry_at=verdict.retry_at)
        scope = next(scope for scope in Scope if self._subject(scope) == why.capability)
        loss = None
        if code in LOSSES:
            loss = Standing(
                granted=False,
                loss=code,
                reason=why.message,
                retry_at=why.retry_at,
                source=Source.ANSWER,
            )
        if self._requests:
            self._requests.sending(self._writes)
            self._requests.refused(self._refusal(refused, scope, loss), self._writes)
        return refused

    def _refusal(self, proof: object, scope: Scope, loss: Standing | None) -> RefusedRequest:
        """A step is one operation. One record's loss is not its capability's, nor the run's."""
        if self._step is None or scope is Scope.URL:
            return RefusedRequest(proof, self._name, None)
        return RefusedRequest(
            proof, self._name if scope is Scope.SERVICE else self._step.capability, loss
        )

    def unsent(self, error: Exception) -> None:
        """No connection was made, so the service has not seen it."""
        if self._requests:
            self._requests.refused(RefusedRequest(error, self._name, None), self._writes)

    def repeated(self) -> None:
        """It was sent more than once, and the response speaks for the last time only."""
        if self._requests:
            self._requests.sending(self._writes)

    def conclude(self, proof: object, status: int, headers: Pairs, body: bytes) -> Flow[bool]:
        """Learn from the response. Returns whether sending the request again soon is in vain."""
        access, now = self._access, self._access.clock.now()
        at = moment(now)
        reading = read_response(status, headers, body, now=at, rules=self._client.rules)
        worked = self._tried if reading.kind is Kind.OK else []
        if reading.kind is Kind.OK:
            self._lift()
        reports = [] if reading == _PLAIN else self._learn(proof, reading, now)
        if self._step:
            for name, standing in reports:
                self._step.report(name, standing)
            reports = []
        if reports or worked:
            yield from transact(access.store, Mode.WRITE, _record, access, reports, worked, now)
        wait = micros(reading.retry_at) - now if reading.retry_at else 0
        too_long = reading.kind is Kind.RATE_LIMITED and wait > self._policy.spans.max_wait
        return reading.kind in LASTING or too_long

    def _lift(self) -> None:
        holds, step = self._client.holds, self._step
        if holds and self._writes:
            holds.clear()  # it may have made the record, or granted the access
        elif holds:
            holds.lift(self._key(Scope.URL))
        if step and step.holds:
            step.holds.lift(*map(self._key, Scope))
            step.retract(self._name)

    def _learn(self, proof: object, reading: Reading, now: int) -> Reports:
        client, scope = self._client, reading.scope
        # Whether a host or one of its endpoints is the capability, only its user can say.
        named = self._step is not None or client.capability is not None
        ending = self._name
        if not named and (reading.deprecated or reading.sunset_at):
            ending = self._subject(Scope.OPERATION)
        if reading.kind is Kind.OK and not self._step and not client.is_news(ending, reading, now):
            return []
        if scope is Scope.URL and reading.kind is Kind.RATE_LIMITED:
            scope = Scope.OPERATION
        loss, reports = None, []
        for part in parts(standing_of(reading, moment(now))):
            if not part.granted:
                whose = f"(credential {self._identity.credential})"
                loss = replace(part, reason=f"{(part.reason or '')[:400]} {whose}")
                reports += self._hold(loss, scope, now)
            elif not part.ending:
                reports.append((self._name, part))
            elif named or self._has_room():
                reports.append((ending, part))
        if self._requests and reading.refused:
            self._requests.refused(self._refusal(proof, scope, loss), self._writes)
        return reports

    def _hold(self, loss: Standing, scope: Scope, now: int) -> Reports:
        """Remember a loss as widely as it is known to reach."""
        if self._step and scope is not Scope.URL:
            self._step.holds.add(self._key(scope), self._subject(scope), loss, now)
            # Otherwise it counts only if the step fails for it, since the tool may have a fallback.
            certain = scope is Scope.SERVICE and self._client.capability
            return [(self._name, loss)] if certain else []
        if scope is Scope.SERVICE or (scope is Scope.OPERATION and self._has_room()):
            return [(self._subject(scope), loss)]
        self._client.holds.add(self._key(Scope.URL), self._subject(Scope.URL), loss, now)
        return []

    def _has_room(self) -> bool:
        view = self._access.last_view
        known = self._subject(Scope.OPERATION) in view.by_name
        return known or self._client.known(view, self._name)[1] < MOST_OPERATIONS


def _record(tx: Tx, access: Access, reports: Reports, worked: list[Evidence], now: int) -> None:
    for name in sorted({*(name for name, _ in reports), *(one.capability for one in worked)}):
        tx.lock(capability_chain(name))
    learning.overturn(tx, worked, now)
    for name, standing in reports:
        learning.record(tx, access.caller, name, standing, now)
    access.view(tx)
