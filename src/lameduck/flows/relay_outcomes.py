"""What became of a relayed call: its answer, a late one, or the end of its task."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from lameduck.core import relay as rules
from lameduck.core.relay import Denial, Fate
from lameduck.core.standing import Standing
from lameduck.core.steps import UNSETTLED, RunState, State
from lameduck.errors import Refused
from lameduck.flows import concluding, journal, relay_runs
from lameduck.flows.effects import Flow, transact
from lameduck.flows.relay_calls import Call, about
from lameduck.flows.relay_runs import RelayRun
from lameduck.store import receipts, relay, steps
from lameduck.store.batches import Job
from lameduck.store.database import Mode, Tx

_TRIM_EVERY = 250


def finish(
    run: RelayRun,
    call: Call,
    fate: Fate,
    reports: Sequence[tuple[str, Standing]] = (),
    denied: str | None = None,
) -> Flow[None]:
    """Commit a call's outcome. ``denied`` holds the words that made its error look like one."""
    session, step = call.session, call.ticket.step
    repeats = call.earlier if call.effect == "idempotent" else call.asks_about
    settles = repeats if fate is Fate.DONE else []
    if call.asks_about and call.effect == "write":
        fate = Fate.ASKED
    step.state = fate.state(call.effect).value
    step.error = None if fate is Fate.DONE else fate.value
    run.calls += 1
    trimming = run.calls % _TRIM_EVERY == 0

    def after(tx: Tx) -> None:
        now = step.ended or 0
        if fate is Fate.CANCELLED and call.effect != "read":
            relay.hold_until(tx, run.caller, step, now + rules.HELD_IF_CANCELLED)
        elif step.state != State.UNKNOWN and call.effect != "read":
            relay.release(tx, run.caller, step)
        for hold in settles:
            settle(tx, run, hold.chain, hold.key, Fate.DONE, "repeat")
        if denied:
            tries = known.tries if (known := about(tx, run, call)[1]) else 1
            relay.put_denial(
                tx, run.caller, call.exact, Denial(tries, now + rules.DENIED_FOR, denied)
            )
        elif call.denial and fate in (Fate.DONE, Fate.FAILED):
            relay.put_denial(tx, run.caller, call.exact, None)
        _move_baseline(tx, run, call)
        if trimming:
            with suppress(Refused):
                relay_runs.trim(tx, run.session, now)

    if step.state == State.NOT_DONE:
        session.spent[call.capability] -= 1
    if run.session.state == RunState.PARKED:
        run.session.changes += 1
    yield from concluding.finish(session, call.ticket, step, reports, after)


def finish_reads(run: RelayRun, calls: Sequence[Call]) -> Flow[None]:
    """`finish` several reads that worked, in one commit."""
    flows = [finish(run, call, Fate.DONE) for call in calls]
    jobs = [cast(Job, next(flow)) for flow in flows]
    yield from transact(run.store, Mode.WRITE, lambda tx: [it.body(tx, *it.args) for it in jobs])
    for flow in flows:
        next(flow, None)


def _move_baseline(tx: Tx, run: RelayRun, call: Call) -> None:
    contract = call.contract
    if contract and call.definition and call.moves_baseline:
        moved = about(tx, run, call)[0].after_call(contract)
        relay.put_definition(tx, contract, call.definition)
        relay.put_baseline(tx, run.memory, call.capability, moved)


def settle(tx: Tx, run: RelayRun, chain: str, key: str, fate: Fate, by: str) -> None:
    """What became of a call is known after all."""
    tx.lock(chain)
    step, now = steps.get(tx, chain, key), run.access.clock.now()
    if step and (step.state in UNSETTLED or (step.state == State.NOT_DONE and fate is Fate.DONE)):
        step.state, step.ended = fate.state(step.effect).value, now
        step.error = None if fate is Fate.DONE else fate.value
        journal.conclude(tx, step, now, by)
        receipts.seal(tx, chain)
        if step.state != State.UNKNOWN:
            relay.release(tx, run.caller, step)
        relay_runs.tidy(tx, chain.partition(":")[2], now)


def expect_task(tx: Tx, run: RelayRun, call: Call, task: str) -> None:
    """The answer will come as the end of a task, perhaps to another process."""
    relay.hold_for_task(tx, run.caller, call.ticket.step, task)


def settle_task(tx: Tx, run: RelayRun, task: str, fate: Fate) -> None:
    if hold := relay.hold_of_task(tx, run.caller, task):
        settle(tx, run, hold.chain, hold.key, fate, "task")


def answered_late(tx: Tx, run: RelayRun, call: Call, fate: Fate) -> None:
    step = call.ticket.step
    if not (call.asks_about and call.effect == "write"):
        settle(tx, run, step.chain, step.key, fate, "late answer")
    for hold in call.asks_about if fate is Fate.DONE else ():
        settle(tx, run, hold.chain, hold.key, fate, "late answer")
