"""Whether one request may go, by the store's standings and by what its process remembers."""

from dataclasses import replace
from typing import NamedTuple

from lameduck.capabilities import inner_calls, model_ends
from lameduck.capabilities.access import Access
from lameduck.capabilities.gate import Gate, ended
from lameduck.capabilities.inner_calls import InnerCall
from lameduck.core.codes import Code
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import Evidence
from lameduck.core.policy import Policy
from lameduck.core.standing import EVERY
from lameduck.core.steps import UNDO
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Verdict
from lameduck.effects.flow import Flow, poll, sleep_until, transact
from lameduck.runs.admission import Admitted, Verifying
from lameduck.runs.failures.late_starts import FRESH_FOR
from lameduck.runs.http.client import Client, gates
from lameduck.runs.http.step_requests import StepRequests
from lameduck.runs.http.target import Target
from lameduck.store.database import Mode, Tx

_MOST_MENTIONED = 1024


class Setting(NamedTuple):
    """Where a request is made. ``call`` and ``step`` are None outside a step of its own guard's."""

    client: Client
    access: Access
    policy: Policy
    call: Admitted | None
    step: StepRequests | None


class Objection(NamedTuple):
    verdict: Verdict
    remembered: list[Evidence]
    """The losses behind it that are not in the store."""


class RequestCheck:
    def __init__(self, setting: Setting, target: Target, host: str) -> None:
        self._setting, self._target = setting, target
        unnamed = setting.client.capability is None
        self._host = host if unnamed and host != target.service else None
        """A step lends its capability to a client without one. The host's rules hold as well."""
        self._looked = 0
        """When the standings that it goes by were read."""
        self.tried: list[Evidence] = []
        """The stored losses that are over if this request works."""

    def ask(self) -> Flow[Objection | None]:
        """Wait out a passing limit. Returns why the request is in vain, if it is."""
        (client, access, policy, call, step), target = self._setting, self._target
        judged = step is not None and step.capability == target.service  # as the step began
        if not judged:
            yield from self._look(inner_calls.look(access))
        elif stop := (yield from self._go_on_with_the_step()):
            return Objection(stop, [])
        names, patient = self._gated(judged), True
        while names or client.holds or (step and step.holds):
            held = client.holds.find(*target.keys(target.itself))
            if step:
                held += step.holds.find(*target.keys(target.service, target.model, target.endpoint))
            if not names and not held:
                break
            mode = Mode.WRITE if names else Mode.READ
            verdict, tested = yield from transact(access.store, mode, self._judge, names, held)
            if verdict.action is Action.PROCEED:
                break
            if verdict.action is Action.WAIT and verdict.retry_at:
                yield from sleep_until(access.clock, micros(verdict.retry_at))
            elif tested and patient:
                longest = policy.spans.max_wait / SECOND
                patient = yield from poll(lambda: not self._under_test(names), longest)
            else:
                return Objection(verdict, held)
            yield from self._look_again()
            if stop := self.stop():
                return Objection(stop, [])
        if not judged:
            yield from self._note_use(target.service)
        if call and (other := self._host if judged else target.service):
            call.session.plan.made_inside_a_step(other)
        if target.model:
            yield from self._note_use(target.model)
        return None

    def refresh(self) -> Flow[None]:
        """Read the standings again if it has had to wait since."""
        if self._setting.access.clock.now() - self._looked > FRESH_FOR:
            yield from self._look_again()

    def stop(self) -> Verdict | None:
        """Why it may not go after all, by the standings as they were last read."""
        (client, access, _, call, _), target = self._setting, self._target
        view = access.last_view
        if not view.by_name or isinstance(call, Verifying):
            return None
        names = [target.service, self._host, target.model]
        if client.stored(view, target.service).endpoints_gated:
            names.append(target.endpoint)
        return ended(view, dict.fromkeys(filter(None, names)), access.clock.now())

    def end(self) -> None:
        """Let the requests go on that waited to see what this one would meet."""
        testing = self._setting.client.testing
        for loss in self.tried:
            if testing.get(key := (self._target.caller, loss.capability)) is self:
                testing.pop(key, None)

    def _look(self, looking: Flow[None]) -> Flow[None]:
        """A write goes by the standings as they are, and a read as they were a second ago."""
        client, access = self._setting.client, self._setting.access
        now, (whose, at) = access.clock.now(), client.looked
        is_recent = whose is access and 0 <= now - at < SECOND and not access.unstored_limits
        if not (self._target.safe and is_recent):
            yield from looking
            client.looked, self._looked = (access, now), now

    def _look_again(self) -> Flow[None]:
        access, call = self._setting.access, self._setting.call
        admitted = call.step.started if call else self._looked
        return self._look(inner_calls.look_again(access, admitted))

    def _go_on_with_the_step(self) -> Flow[Verdict | None]:
        """Only its capability's end stops a step under way. No cutoff, quota or estimate does."""
        client, access, policy, call, step = self._setting
        if call is None or step is None or isinstance(call, Verifying):
            return None
        is_first, self._looked = step.is_first_call(), call.step.started
        is_paid = self._target.asks_for_a_token or step.take_paid_call()
        fresh_for = SECOND if self._target.safe else FRESH_FOR if is_first else 0
        if not 0 <= access.clock.now() - call.step.started < fresh_for:
            yield from self._look_again()
        if not access.last_view.by_name:
            return None
        if client.capability and not is_paid:
            return (yield from InnerCall(access, policy, step.capability).admit_another(call.step))
        stop = ended(access.last_view, [step.capability], access.clock.now())
        if stop or self._host is None:
            return stop
        host = InnerCall(access, policy, self._host, call.session.id, call.step)
        return (yield from host.admit())

    def _gated(self, judged: bool) -> list[str]:
        """Those of its names under which something stored may stop it."""
        client, view, target = self._setting.client, self._setting.access.last_view, self._target
        stored = client.stored(view, target.service)
        names = [target.service] if stored.gated and not judged else []
        if stored.endpoints_gated and target.endpoint in view.by_name:
            names.append(target.endpoint)
        model = target.model
        if model and model != target.service and client.stored(view, model).gated:
            names.append(model)
        return names

    def _note_use(self, name: str) -> Flow[None]:
        """A run that has used a capability may go on with it after a cutoff.

        Outside a run the store learns the name, so that a command does not take it for a typo.
        """
        client, access, _, call, _ = self._setting
        if call:
            if name not in call.session.plan.depends:
                yield from transact(access.store, Mode.WRITE, call.session.plan.depend_on, name)
            return
        named = name in (client.capability, self._target.model)
        known = (access.caller, name) in client.mentioned
        if named and not known and len(client.mentioned) < _MOST_MENTIONED:
            yield from transact(access.store, Mode.WRITE, model_ends.note_use, name, access.caller)
            client.mentioned.add((access.caller, name))

    def _judge(self, tx: Tx, names: list[str], held: list[Evidence]) -> tuple[Verdict, bool]:
        """Also says whether another request is testing a loss at this moment."""
        (client, access, policy, call, _), target = self._setting, self._target
        self.end()  # The transaction may be run again.
        gate = Gate(tx, access.caller, access.clock.now(), access.applies, access.view(tx))
        gate.only_reads = not target.writes
        undoing = call is not None and call.step.key.startswith(UNDO)
        depends = call.session.plan.depends if call else ()
        found = {name: self._standings(gate, name) for name in names}
        needs = [
            gate.load(name, depends=undoing or name in depends, evidence=self._binding(evidence))
            for name, evidence in found.items()
        ]
        remembered = [gate.load(one.capability, depends=True, evidence=[one]) for one in held]
        verdict = gate.judge(
            needs + remembered,
            replace(policy, margin=0, require_monitoring=False),
            lambda: Estimate(0, "one request"),
            run=call.session.id if call else "",
            reservations=not undoing,
        )
        if verdict.action is not Action.PROCEED:
            return verdict, self._under_test(names)
        # A token that works ends the expiry of the one that it replaced.
        self.tried = [
            one
            for one in found.get(target.service, ())
            if one.standing.lost == Code.CREDENTIAL_EXPIRED and not target.is_bound_by(one.standing)
        ]
        for need in needs:
            for loss in gate.charge(need):
                self.tried.append(loss)
                client.testing[target.caller, loss.capability] = self
        return verdict, False

    def _standings(self, gate: Gate, name: str) -> list[Evidence]:
        """What covers the service has been counted there."""
        found = gate.standings(name)
        if name == self._target.service:
            return found
        if name == self._target.model:
            return [one for one in found if one.capability != EVERY]
        return [one for one in found if one.capability == name]

    def _binding(self, evidence: list[Evidence]) -> list[Evidence]:
        return [one for one in evidence if gates(one) and self._target.is_bound_by(one.standing)]

    def _under_test(self, names: list[str]) -> bool:
        return any((self._target.caller, name) in self._setting.client.testing for name in names)
