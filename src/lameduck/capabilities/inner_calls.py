"""What operators, notices and declared limits make of a client's call that is not a step itself.

Whoever asks has read the standings first, so that the usual call needs no transaction.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from lameduck.capabilities.access import Access
from lameduck.capabilities.gate import Gate, ended
from lameduck.core.codes import Code
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.policy import Policy
from lameduck.core.steps import UNDO, Step
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Need, Verdict
from lameduck.effects.flow import Flow, sleep_until, transact
from lameduck.errors import Refused, StoreError
from lameduck.store import runs
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job

_LONGEST_PAUSE = SECOND
"""For quota, inside a write. A timeout or a crash in a longer one would leave it half done."""


class InnerCall(NamedTuple):
    access: Access
    policy: Policy
    capability: str
    run: str = ""
    step: Step | None = None
    """The step that it is made in, if any, of that run."""

    def admit(self) -> Flow[Verdict | None]:
        """Wait out a passing limit. Returns why it may not go."""
        while self._not_yet_judged(self.access.last_view.of(self.capability).evidence):
            verdict = yield from self._verdict()
            if verdict is None:
                break
            if verdict.action is not Action.WAIT or not verdict.retry_at:
                return verdict if verdict.stops else self._ended()
            yield from sleep_until(self.access.clock, micros(verdict.retry_at))
        return self._ended()

    def admit_another(self, step: Step) -> Flow[Verdict | None]:
        """A further call to its step's own capability. No quota cuts the step in half.

        It uses up quota, or waits for some where that is safe, or else goes all the same. A group
        has been judged as a whole, and its later steps and undos must find their quota.
        """
        access = self.access
        while not (stop := self._ended()):
            evidence = access.last_view.of(self.capability).evidence
            if step.group or not _quotas(evidence):
                break
            job = Job(access.store, Mode.WRITE, self._charge, (step,))
            verdict: Verdict | None = yield from _unless_down(access, step.started, job)
            if not (verdict and verdict.action is Action.WAIT and verdict.retry_at):
                break
            if _ends_by(evidence, micros(verdict.retry_at) + self.policy.spans.margin):
                break
            yield from sleep_until(access.clock, micros(verdict.retry_at))
            yield from look_again(access, step.started)
        return stop

    def _verdict(self) -> Flow[Verdict | None]:
        if self.step is None:
            return (yield from transact(self.access.store, Mode.WRITE, self._judge))
        job = Job(self.access.store, Mode.WRITE, self._judge, ())
        verdict: Verdict | None = yield from _unless_down(self.access, self.step.started, job)
        return verdict

    def _ended(self) -> Verdict | None:
        return ended(self.access.last_view, [self.capability], self.access.clock.now())

    def _judge(self, tx: Tx) -> Verdict:
        gate = self._gate(tx)
        found = self._not_yet_judged(gate.standings(self.capability))
        undoing = self.step is not None and self.step.key.startswith(UNDO)
        depends = undoing or _began_before_the_cutoff(tx, self.run, found)
        need = gate.load(self.capability, depends=depends, evidence=found)
        return self._ask(gate, need, run=self.run, reservations=not undoing)

    def _charge(self, tx: Tx, step: Step) -> Verdict:
        gate, longest = self._gate(tx), self.policy.spans.max_wait
        need = gate.load(self.capability, evidence=_quotas(gate.standings(self.capability)))
        if step.effect != "read":
            longest = min(longest, _LONGEST_PAUSE)
        patient = self._replace(policy=replace(self.policy, max_wait=longest / SECOND))
        return patient._ask(gate, need, run="", reservations=True)

    def _gate(self, tx: Tx) -> Gate:
        access = self.access
        return Gate(tx, access.caller, access.clock.now(), access.applies, access.view(tx))

    def _ask(self, gate: Gate, need: Need, *, run: str, reservations: bool) -> Verdict:
        verdict = gate.judge(
            [need],
            replace(self.policy, margin=0, require_monitoring=False),
            lambda: Estimate(0, "one call"),
            run=run,
            reservations=reservations,
        )
        if verdict.action is Action.PROCEED:
            gate.charge(need)
        return verdict

    def _not_yet_judged(self, evidence: list[Evidence]) -> list[Evidence]:
        """What was imposed on it, and does not also cover its step."""
        judged = scopes(self.step.capability) if self.step else ()
        return [one for one in evidence if not (one.standing.observed or one.capability in judged)]


def refusal(verdict: Verdict) -> Refused:
    message = " ".join([*(one.message for one in verdict.reasons), "Nothing was sent."])
    code = verdict.code or Code.DENIED
    return Refused(code, message, successor=verdict.successor, retry_at=verdict.retry_at)


def look(access: Access) -> Flow[None]:
    if access.unstored_limits:
        yield from access.store_limits()
    yield Job(access.store, Mode.READ, access.view, (), brief=True)


def look_again(access: Access, admitted: int) -> Flow[None]:
    """For work that was ``admitted`` at that time."""
    if access.unstored_limits:
        with suppress(StoreError):
            yield from access.store_limits()
    job = Job(access.store, Mode.READ, access.view, (), brief=True)
    yield from _unless_down(access, admitted, job)


def _unless_down(access: Access, admitted: int, job: Job) -> Flow[Any]:
    """Work that is under way goes by what is known while the store is down, and waits little."""
    (failed, again), began = access.last_view.outage, access.clock.now()
    if admitted <= failed and began < again:
        return None
    job.cancel()
    try:
        return (yield job)
    except StoreError:
        now = access.clock.now()
        access.last_view.outage = (now, now + 10 * (now - began))
        return None


def _ends_by(evidence: list[Evidence], when: int) -> bool:
    ends = ((one.standing.deadline, one.standing.credential_expires) for one in evidence)
    return any(at and micros(at) <= when for pair in ends for at in pair)


def _quotas(evidence: list[Evidence]) -> list[Evidence]:
    return [one for one in evidence if one.standing.rationed and not one.standing.observed]


def _began_before_the_cutoff(tx: Tx, run: str, evidence: list[Evidence]) -> bool:
    """A run does not record such calls, so any that was open may have made one."""
    cutoffs = [micros(one.standing.cutoff) for one in evidence if one.standing.cutoff]
    row = runs.get(tx, run) if run and cutoffs else None
    return row is not None and row.started < min(cutoffs)
