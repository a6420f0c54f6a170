"""A proxied call as a step. It has no key, so it is known again only by its tool and arguments."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from lameduck.capabilities import baselines, reviews, widening
from lameduck.core.codes import Code
from lameduck.core.contracts import Change
from lameduck.core.drafts.states import ALREADY_COMPLETED
from lameduck.core.mcp.proxied import Baseline, Pinned
from lameduck.core.outcomes import TABLE, Outcome, state_after
from lameduck.core.receipts import Kind
from lameduck.core.standing import Standing
from lameduck.core.steps import State
from lameduck.core.streaks import Streak, Subjects
from lameduck.core.times import MINUTE
from lameduck.effects.flow import Flow, include, transact
from lameduck.errors import Refused
from lameduck.runs import calls, handoffs
from lameduck.runs.admission import Admitted, NotYet, Objected, Request, Stopped
from lameduck.runs.proxied import counts, doubts, holds, lifetime, listings
from lameduck.runs.proxied.holds import MayRepeat, UnderWay, WorkedUnseen
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import receipts, relay
from lameduck.store.database import Mode, Tx
from lameduck.store.relay import Hold
from lameduck.store.values import arguments, codec, marks

LARGEST_KEPT = 64_000
"""Bytes of a write's arguments that the journal keeps."""
_WORKED = (Outcome.WORKED, Outcome.UNSEEN)
_ASKED = "It only asked, by its key, what became of an earlier call."

_sorted = msgspec.json.Encoder(order="deterministic").encode


class Blind(Struct):
    """The server no longer lists its tools, so nothing shows what a write would mean."""

    why: str


Objection = list[Change] | Hold | MayRepeat | UnderWay | WorkedUnseen | Streak | Blind | Pinned


class Asked(Struct, kw_only=True):
    """A client's call, with what the server's latest listing says of it."""

    capability: str
    arguments: Mapping[str, Any]
    effect: str
    definition: Mapping[str, Any] | None = None
    contracts: Mapping[str, str] | None = None
    """All that the server lists, unless that is not known."""
    blind: Blind | None = None
    pinned: Pinned | None = None
    key: str | None = None
    """Its idempotency key, if the server honours one."""
    own_key: bool = False
    """The client chose the key, and so knows a new call from a repeated one."""
    client_key: doubts.ClientKey | None = None
    waited: int = 0
    """Since the client sent it."""
    lease: object = None
    leased_upstream: bool = False
    twin: Hold | None = None
    """The identical write that was under way when it came."""
    may_be_missed: bool = False
    """It has taken so long that its client may have given up without saying so."""


class ProxiedCall:
    """One call, and what is found out about it on its way."""

    admitted: Admitted

    def __init__(self, run: ProxiedRun, asked: Asked) -> None:
        self.asked, self.key = asked, asked.key
        self.contract = (asked.contracts or {}).get(asked.capability)
        self.planned = False
        self.baseline = Baseline()
        self.earlier: list[Hold] = []
        """Identical calls with an unknown outcome."""
        self.held_until = 0
        self.counted = self.noted = False
        try:
            body = _sorted(asked.arguments)
        except UnicodeEncodeError:
            body = b"".join(arguments.as_in_format_1(asked.arguments, reads=True))
        self.exact = self.digest = codec.digest(f"{run.caller}\0{asked.capability}\0", body)
        self.kept: bytes | None = None
        self.doubt: doubts.Doubt | None = None
        self._identify(run, body)

    def _identify(self, run: ProxiedRun, body: bytes) -> None:
        name, given, terms = self.asked.capability, self.asked.arguments, run.terms
        writes, kept, key = self.asked.effect != "read", body, self.asked.client_key
        has_relatives = terms.kin or terms.keyless or terms.former not in (None, run.caller)
        is_clear = codec.is_plain(given) and not codec.may_hold_secret(body)
        if not is_clear or (writes and (has_relatives or key or terms.family != run.caller)):
            written = arguments.Written(body, body) if is_clear else arguments.search(given)
            self.exact = self.digest = marks.covering(self.exact, written.secrets())
            if writes:
                self.digest = doubts.digest_of(run, run.caller, name, written, key)
                self.doubt, kept = doubts.about(run, name, given, body, written, key), written.body
        if writes and len(body) <= LARGEST_KEPT:
            self.kept = kept if terms.keeps_arguments else codec.until_known(kept, terms.key)

    @property
    def asks_about(self) -> list[Hold]:
        """The unknown calls that it repeats under their key, and so settles."""
        return [hold for hold in self.earlier if self.key and hold.sent_key == self.key]

    @property
    def subjects(self) -> Subjects:
        name, writes = self.asked.capability, self.asked.effect != "read"
        return Subjects(self.exact, name, f"{name.partition('/')[0]}/*", writes=writes)

    @property
    def plain_read(self) -> bool:
        """If it works, no later verdict depends on its record."""
        eventful = self.admitted.tested or self.moves_baseline
        return self.asked.effect == "read" and not eventful

    @property
    def moves_baseline(self) -> bool:
        baseline = self.baseline
        return self.contract is not None and not baseline.began == baseline.called == self.contract


def begin(
    run: ProxiedRun, call: ProxiedCall
) -> Flow[Admitted | NotYet | Stopped | Objected[Objection]]:
    """Judge a call and commit a write's intent. After `NotYet`, list again and ask again."""
    if run.shared:
        yield from lifetime.catch_up(run)
    session, asked, contracts = run.session, call.asked, call.asked.contracts
    leased = asked.lease or asked.leased_upstream
    call.planned = session.plan.left(asked.capability) > 0 and not leased
    needed = {asked.capability, *(session.plan.totals if call.planned else ())}
    if contracts is not None and (gone := needed.difference(contracts)):
        yield from run.write(listings.reassert, gone, contracts)
    reasserted = False
    while True:
        match (yield from calls.begin(session, _request(run, call))):
            case Admitted() as admitted:
                admitted.model_reads, call.admitted = True, admitted
                if not call.planned:  # An editor idles for hours, whatever the pace of a plan.
                    admitted.lead = min(admitted.lead, MINUTE)
                return admitted
            case NotYet() as wait:
                return wait
            case Objected(objection):
                if isinstance(objection, Subjects):  # A refused call gets its few tries.
                    call.counted = True
                    if (objection := (yield from widening.holding(run.access, objection))) is None:
                        continue
                stands = yield from run.write(_record_objection, call, objection)
                if stands and not run.observe:
                    return Objected(stands)
                call.noted = bool(stands)
            case Stopped(verdict) as stopped:
                withdrawn = {f.capability for f in verdict.reasons if f.code == Code.TOOL_WITHDRAWN}
                if contracts and not reasserted and (listed := contracts.keys() & withdrawn):
                    reasserted = True
                    yield from run.write(listings.reassert, listed, contracts)
                    continue
                if call.planned:
                    yield from handoffs.park(session, verdict)
                return stopped


def _request(run: ProxiedRun, call: ProxiedCall) -> Request:
    asked, tool = call.asked, call.asked.capability.partition("/")[2]
    key = f"{tool[:100]}-{next(run.suffixes)}"
    return Request(
        key=key,
        capability=asked.capability,
        tool=tool,
        effect=asked.effect,
        digest=call.digest,
        arguments=call.kept,
        unplanned=not call.planned,
        check=partial(_check, run=run, call=call, key=key),
        lease=asked.lease,
        leased_upstream=asked.leased_upstream,
    )


def _check(tx: Tx, run: ProxiedRun, call: ProxiedCall, key: str) -> Objection | Subjects | None:
    """The checks that only a call without a key needs. A write that passes them gets its hold."""
    now = run.access.clock.now()
    if call.asked.effect == "write" and not run.shared:  # Another window has another chain.
        tx.lock(f"write:{call.digest}")
    about = (run.caller, run.holder, call.asked.capability, call.digest)
    call.baseline, repeated = relay.about_call(tx, *about)
    same = relay.holds(tx, run.caller, call.digest) if repeated else []
    call.earlier = [hold for hold in same if holds.is_unknown(tx, hold)]
    if call.key and not call.asked.own_key:
        keys = (hold.sent_key for hold in call.earlier if hold.sent_key and now < hold.until)
        call.key = next(keys, call.key)
    if not call.noted and (objection := _repeats(tx, call, same, now) or _objection(tx, call)):
        return objection
    refused = run.access.last_view.streaks
    if refused and not call.counted and call.subjects.keys[0] in refused:
        return call.subjects
    own = (run.caller, call.digest)
    doubtful = call.asked.effect == "write" and not (
        call.noted or call.asked.own_key or call.asks_about
    )
    doubt = call.doubt or (doubts.Doubt(bare=own, common=call.digest) if repeated else None)
    if doubtful and doubt and (held := doubt.hold(tx, run, call.digest, now - call.asked.waited)):
        return held
    if call.asked.effect != "read":
        until = call.held_until = now + TABLE[Outcome.LOST].held_for
        relay.hold(tx, run.caller, call.digest, run.session.chain, key, until, call.key)
        if call.doubt:
            call.doubt.remember(tx, own, until, now)
    return None


def _repeats(tx: Tx, call: ProxiedCall, same: list[Hold], now: int) -> Objection | None:
    """What shows that a write may only repeat one of the ``same``."""
    asked = call.asked
    if asked.effect != "write":
        return None
    if asked.twin and (twin := holds.latest(tx, asked.twin)).state == State.DONE:
        return WorkedUnseen(twin)
    for hold in () if asked.own_key else same:
        if hold.state == State.DONE and (now < hold.until or not hold.perhaps_seen):
            return WorkedUnseen(hold)
        if now < hold.until and holds.is_under_way(tx, hold):
            return UnderWay(hold)
    for hold in call.earlier:
        if now < hold.until and not (call.key and hold.sent_key):
            return hold
    return None


def _objection(tx: Tx, call: ProxiedCall) -> Objection | None:
    asked, baseline = call.asked, call.baseline
    if asked.blind and asked.effect != "read":
        return asked.blind
    if asked.pinned:
        return asked.pinned
    changed = not {baseline.served, baseline.began, baseline.called} <= {call.contract, None}
    today = asked.definition if changed else None
    if today and (changes := baselines.changes(tx, baseline, today, asked.arguments)):
        return changes
    return None


def _record_objection(
    tx: Tx, run: ProxiedRun, call: ProxiedCall, objection: Objection
) -> Objection | None:
    """Returns the objection if it stands."""
    session, name, now = run.session, call.asked.capability, run.access.clock.now()
    tx.lock(session.chain)
    facts: dict[str, Any]
    if isinstance(objection, Streak):
        facts = {"code": objection.loss, "tries": objection.count, "until": objection.until}
    elif isinstance(objection, Hold):
        facts = {"code": Code.OUTCOME_UNKNOWN, "repeats": objection.key}
    elif isinstance(objection, MayRepeat):
        if objection.is_likely_another:
            return objection  # It waits, and is not refused yet.
        facts = {"code": Code.OUTCOME_UNKNOWN, "repeats": objection.hold.key}
    elif isinstance(objection, UnderWay):
        holds.meet_twin(tx, run, call.digest)
        facts = {"code": Code.OUTCOME_UNKNOWN, "repeats": objection.hold.key}
        if not run.observe:
            return objection  # It waits, and is not refused yet.
    elif isinstance(objection, WorkedUnseen):
        tx.lock(f"write:{call.digest}")
        # A client that misses this answer too will ask again, so the hold has to stay.
        told_before = not (call.asked.may_be_missed or holds.tell(tx, run, call.digest))
        if told_before and not call.asked.twin:
            return None
        facts = {"code": ALREADY_COMPLETED, "repeats": objection.hold.key}
    elif isinstance(objection, Blind):
        facts = {"code": Code.NO_MONITORING}
    elif isinstance(objection, Pinned):
        said = [change.message for change in objection.changes]
        facts = {"code": Code.CONTRACT_CHANGED, "effective": call.contract, "changes": said}
        facts["pinned"] = True
        if objection.locked and call.contract:
            reviews.held(tx, name, objection.locked, call.contract, now)
    else:
        baselines.told(tx, run.holder, name, call.contract or "")
        said = [change.message for change in objection]
        facts = {"code": Code.CONTRACT_CHANGED, "effective": call.contract, "changes": said}
    facts |= {"capability": name, "refused": not run.observe}
    if (once := ("objection", repr(facts))) not in session.entry.noted:
        include(tx, session.entry.noted, once)
        receipts.append(tx, session.chain, Kind.DELTA, now, facts, signed=True)
    return objection


def finish(
    run: ProxiedRun,
    call: ProxiedCall,
    outcome: Outcome,
    reports: Sequence[tuple[str, Standing]] = (),
) -> Flow[None]:
    """Commit a call's outcome."""
    asked, step, session = call.asked, call.admitted.step, call.admitted.session
    repeats = call.earlier if asked.effect == "idempotent" else call.asks_about
    settled = repeats if outcome in _WORKED else []
    settled_as = Outcome.UNSEEN if asked.may_be_missed else outcome
    step.error = holds.WHY.get(outcome)
    if call.asks_about and asked.effect == "write":
        outcome, step.error = Outcome.REFUSED, _ASKED
    run.calls += 1
    trimming = run.calls % lifetime.TRIM_EVERY == 0

    def after(tx: Tx) -> None:
        now, held_for = step.ended or 0, TABLE[outcome].held_for
        if asked.effect != "read" and held_for:
            relay.hold_until(tx, run.caller, step, now + held_for)
        elif asked.may_be_missed and outcome is Outcome.WORKED:
            relay.shorten_unless_prolonged(tx, run.caller, step, call.held_until)
        elif asked.effect != "read" and outcome is Outcome.WORKED:
            relay.release_unless_prolonged(tx, run.caller, step, call.held_until)
        elif asked.effect != "read":
            relay.release(tx, run.caller, step.digest, step.key)
        for hold in settled:
            holds.settle(tx, run, hold.chain, hold.key, settled_as, "repeat")
        if call.contract and asked.definition and call.moves_baseline:
            baselines.called(tx, run.holder, asked.capability, call.contract, asked.definition)
        _count(tx, run, call, outcome, now)
        if trimming:
            with suppress(Refused):
                lifetime.trim(tx, run.session, now)

    call.admitted.reports += reports
    if state_after(outcome, asked.effect, True) in (State.NOT_DONE, State.FAILED):
        session.plan.spent[asked.capability] -= 1
    yield from calls.finish(call.admitted, outcome, after)


def _count(tx: Tx, run: ProxiedRun, call: ProxiedCall, outcome: Outcome, now: int) -> None:
    relay.count(tx, run.server, run.caller, now, "calls")
    if outcome is Outcome.LOST:
        relay.count(tx, run.server, run.caller, now, "lost_answers")
    if any(standing.lost for _, standing in call.admitted.reports):
        counts.loss(tx, run, call.asked.capability, now)
    elif outcome in _WORKED:
        run.session.entry.noted.discard(("lost", call.asked.capability))


def finish_reads(run: ProxiedRun, reads: Sequence[ProxiedCall]) -> Flow[None]:
    """`finish` several plain reads that worked, in one commit."""
    before, run.calls = run.calls, run.calls + len(reads)

    def count(tx: Tx) -> None:
        relay.count(tx, run.server, run.caller, run.access.clock.now(), "calls", len(reads))
        run.session.entry.noted.difference_update(("lost", it.asked.capability) for it in reads)

    yield from calls.finish_reads([call.admitted for call in reads], count)
    if before // lifetime.TRIM_EVERY != run.calls // lifetime.TRIM_EVERY:
        now = run.access.clock.now()
        with suppress(Refused):
            yield from transact(run.store, Mode.WRITE, lifetime.trim, run.session, now)


def answered_late(tx: Tx, run: ProxiedRun, call: ProxiedCall, outcome: Outcome) -> None:
    step = call.admitted.step
    if not (call.asks_about and call.asked.effect == "write"):
        holds.settle(tx, run, step.chain, step.key, outcome, "late answer")
    for hold in call.asks_about if outcome in _WORKED else ():
        holds.settle(tx, run, hold.chain, hold.key, outcome, "late answer")
