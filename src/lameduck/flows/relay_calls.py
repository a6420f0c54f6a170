"""Admitting a relayed call as a step, with the checks that only a call without a key needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core import relay as rules
from lameduck.core.codes import Code
from lameduck.core.contracts import Change, compare_call
from lameduck.core.receipts import Kind
from lameduck.core.relay import Baseline, Denial
from lameduck.core.steps import State
from lameduck.core.times import MINUTE
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused
from lameduck.flows import admission, parking, relay_listings, relay_runs
from lameduck.flows.admission import Request, Ticket
from lameduck.flows.effects import Flow, Wait, transact
from lameduck.flows.relay_runs import Cleared, RelayRun
from lameduck.flows.session import Session, include
from lameduck.store import codec, receipts, relay
from lameduck.store.database import Mode, Tx
from lameduck.store.relay import Hold

LARGEST_KEPT = 64_000
"""Bytes of a write's arguments that the journal keeps."""
_sorted = msgspec.json.Encoder(order="deterministic").encode


@dataclass
class Blind:
    """The server no longer lists its tools, so nothing shows what a write would mean."""

    why: str


Objection = list[Change] | Hold | Denial | Blind


class _Objected(Refused):
    def __init__(self, objection: Objection) -> None:
        super().__init__("", "")
        self.objection = objection


class Call:
    """One call, and what is found out about it on its way."""

    session: Session
    ticket: Ticket
    key: str | None = None
    """Its idempotency key, if the server honours one."""
    own_key = False
    """The client chose the key, and so knows a new call from a repeated one."""
    lease: object = None
    leased_upstream = False

    def __init__(
        self,
        run: RelayRun,
        capability: str,
        arguments: Mapping[str, Any],
        effect: str,
        definition: Mapping[str, Any] | None,
        contracts: Mapping[str, str] | None,
        blind: Blind | None,
    ) -> None:
        """``contracts`` holds all that the server lists, unless that is not known."""
        self.capability, self.arguments, self.effect = capability, arguments, effect
        self.definition, self.contracts, self.blind = definition, contracts, blind
        self.contract = (contracts or {}).get(capability)
        self.baseline = Baseline()
        self.denial: Denial | None = None
        self.earlier: list[Hold] = []
        """Identical calls with an unknown outcome."""
        self.counted = self.noted = False
        try:
            body = _sorted(arguments)
        except UnicodeEncodeError:
            body = b"".join(codec.dump_arguments(arguments, reads=True))
        self.exact = self.digest = _digest(run, capability, body)
        self.kept: bytes | None = None
        if effect != "read" and len(body) <= LARGEST_KEPT:
            # A write is the same write after a credential among its arguments was renewed.
            self.kept, secrets = codec.dump_arguments(arguments, reads=False)
            self.digest = _digest(run, capability, self.kept + secrets)

    @property
    def asks_about(self) -> list[Hold]:
        """The unknown calls that it repeats under their key, and so settles."""
        return [hold for hold in self.earlier if self.key and hold.sent_key == self.key]

    @property
    def plain_read(self) -> bool:
        """If it works, no later verdict depends on its record."""
        return self.effect == "read" and not (
            self.denial or self.ticket.tried or self.moves_baseline
        )

    @property
    def moves_baseline(self) -> bool:
        return bool(self.contract and self.baseline.after_call(self.contract) != self.baseline)


def _digest(run: RelayRun, capability: str, body: bytes) -> str:
    digest = sha256(f"{run.caller}\0{capability}\0".encode())
    digest.update(body)
    return digest.hexdigest()[:32]


def admit(run: RelayRun, call: Call) -> Flow[Ticket | Verdict | Objection | Wait]:
    """Judge a call and commit a write's intent. After a `Wait`, list again and ask again."""
    if run.shared:
        yield from relay_runs.catch_up(run)
    planned = run.session.left(call.capability) > 0 and not (call.lease or call.leased_upstream)
    session = call.session = run.session if planned else run.loose
    last = None if planned else run.cleared.get(call.capability)
    if last and last.contract == call.contract:
        basis = (session.id, session.owner, last.revision, run.caller, call.exact)
        if (yield from transact(run.store, Mode.READ, relay.unchanged, *basis)):
            return _read_again(run, call, last)
    contracts = call.contracts
    if contracts is not None and (gone := {call.capability, *session.totals}.difference(contracts)):
        yield from transact(run.store, Mode.WRITE, relay_listings.reassert, run, gone, contracts)
    tool, reasserted = call.capability.partition("/")[2], False
    while True:
        key = f"{tool[:100]}-{next(run.keys)}"
        request = Request(key, call.capability, tool, call.effect, call.digest, call.kept)
        request.lease, request.leased_upstream = call.lease, call.leased_upstream
        request.before = partial(_before, run=run, call=call, key=key)
        answer = yield from _without_waiting(admission.begin(session, request))
        if isinstance(answer, Ticket):
            call.ticket = answer
            # An editor is idle for hours, which says nothing of how fast a plan would go.
            answer.lead = answer.lead if planned else min(answer.lead, MINUTE)
            view = run.access.last_view
            if _holds_again(run, call) and not view.of(call.capability)[2]:
                last = Cleared(
                    replace(answer, step=replace(answer.step)),
                    call.contract,
                    call.baseline,
                    view.revision,
                )
                run.cleared[call.capability] = last
            return answer
        if isinstance(answer, Wait):
            return answer
        if isinstance(answer, _Objected):
            stands = yield from transact(
                run.store, Mode.WRITE, _object, run, call, answer.objection
            )
            if stands and not run.observe:
                return stands
            call.counted, call.noted = True, bool(stands)
        elif isinstance(answer, Verdict):
            withdrawn = {
                one.capability for one in answer.reasons if one.code == Code.TOOL_WITHDRAWN
            }
            if contracts and not reasserted and (listed := contracts.keys() & withdrawn):
                reasserted, args = True, (run, listed, contracts)
                yield from transact(run.store, Mode.WRITE, relay_listings.reassert, *args)
                continue
            if planned:
                yield from parking.park(session, answer)
            return answer


def _holds_again(run: RelayRun, call: Call) -> bool:
    """Only a change in the store or in the list can change the verdict on such a read."""
    alone = not (run.shared or run.access.watches or call.leased_upstream)
    settled = call.contract and call.baseline.served in (None, call.contract) and call.plain_read
    return bool(
        alone and settled and call.session is run.loose and not call.ticket.verdict.findings
    )


def _read_again(run: RelayRun, call: Call, last: Cleared) -> Ticket:
    session, now, before = call.session, run.access.clock.now(), last.ticket.step
    key = f"{before.tool[:100]}-{next(run.keys)}"
    step = replace(before, key=key, digest=call.digest, started=now)
    session.flying[call.capability] += 1
    session.spent[call.capability] += 1
    lead, span = min(max(now - session.last_step, 0), MINUTE), telemetry.admitted(session.id, step)
    call.baseline, call.ticket = (
        last.baseline,
        replace(last.ticket, step=step, lead=lead, span=span),
    )
    return call.ticket


def _without_waiting(flow: Flow[Any]) -> Flow[Any]:
    """Hand a wait for quota back, so that other calls can pass and this one can be cancelled."""
    try:
        effect = next(flow)
        while not isinstance(effect, Wait) or effect.until is not None:
            try:
                answer = yield effect
            except Exception as error:
                effect = flow.throw(error)
            else:
                effect = flow.send(answer)
    except StopIteration as end:
        return end.value
    flow.close()
    return effect


def about(tx: Tx, run: RelayRun, call: Call) -> tuple[Baseline, Denial | None, bool]:
    return relay.about_call(tx, run.caller, run.memory, call.capability, call.digest, call.exact)


def _before(tx: Tx, run: RelayRun, call: Call, key: str) -> Refused | None:
    now = run.access.clock.now()
    call.baseline, call.denial, repeated = about(tx, run, call)
    holds = relay.holds(tx, run.caller, call.digest) if repeated else []
    call.earlier = [hold for hold in holds if is_unknown(tx, hold)]
    if call.key and not call.own_key:
        keys = (hold.sent_key for hold in call.earlier if hold.sent_key and now < hold.until)
        call.key = next(keys, call.key)
    if not call.noted and (objection := _objection(tx, call, now)):
        return _Objected(objection)
    if call.effect != "read":
        until = now + rules.HELD_IF_LOST
        relay.hold(tx, run.caller, call.digest, call.session.chain, key, until, call.key)
    return None


def _objection(tx: Tx, call: Call, now: int) -> Objection | None:
    if call.effect == "write":
        for hold in call.earlier:
            if now < hold.until and not (call.key and hold.sent_key):
                return hold
    if call.blind and call.effect != "read":
        return call.blind
    if changes := _changes(tx, call):
        return changes
    return None if call.counted else call.denial


def is_unknown(tx: Tx, hold: Hold) -> bool:
    return hold.state == State.UNKNOWN or not tx.alive(hold.owner)


def _changes(tx: Tx, call: Call) -> list[Change]:
    baseline, changes = call.baseline, list[Change]()
    known = {baseline.served, baseline.began, baseline.called}
    if call.definition is None or known <= {call.contract, None}:
        return changes
    # The client checks a result against the schema that it was last served, whatever the model
    # believes.
    served = relay.definition(tx, baseline.served) if baseline.served else None
    for contract in baseline.believed:
        if old := relay.definition(tx, contract):
            old["outputSchema"] = (served or old).get("outputSchema")
            found = compare_call(old, call.definition, call.arguments)
            changes += [change for change in found if change not in changes]
    return changes


def _object(tx: Tx, run: RelayRun, call: Call, objection: Objection) -> Objection | None:
    """Record an objection, and return it if it stands. A denied call gets its few tries."""
    session, now = call.session, run.access.clock.now()
    tx.lock(session.chain)
    baseline, denial, _ = about(tx, run, call)
    facts: dict[str, Any]
    if isinstance(objection, Denial):
        if denial is None or not denial.holds(now):
            relay.put_denial(tx, run.caller, call.exact, denial and denial.tried(now))
            return None
        facts = {"code": Code.DENIED, "tries": denial.tries, "until": denial.until}
    elif isinstance(objection, Hold):
        facts = {"code": Code.OUTCOME_UNKNOWN, "repeats": objection.key}
    elif isinstance(objection, Blind):
        facts = {"code": Code.NO_MONITORING}
    else:
        relay.put_baseline(tx, run.memory, call.capability, replace(baseline, told=call.contract))
        said = [change.message for change in objection]
        facts = {"code": Code.CONTRACT_CHANGED, "effective": call.contract, "changes": said}
    facts |= {"capability": call.capability, "refused": not run.observe}
    if (once := ("objection", repr(facts))) not in session.noted:
        include(tx, session.noted, once)
        receipts.append(tx, session.chain, Kind.DELTA, now, facts, signed=True)
    return objection
