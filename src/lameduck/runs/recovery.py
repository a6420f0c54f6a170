"""Putting stopped runs in order, and settling their steps."""

from msgspec.structs import replace

from lameduck import journal
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import CLOSED, RunState
from lameduck.core.steps import State, Step
from lameduck.core.verdict import Topic, Verdict
from lameduck.errors import Refused
from lameduck.runs import handoffs, states
from lameduck.store import demand, receipts, runs, steps
from lameduck.store.agents.conversations import excuse_key
from lameduck.store.database import Tx
from lameduck.store.jobs import jobs
from lameduck.store.runs import RunRow


def find(tx: Tx, run: str, caller: str | None = None) -> RunRow:
    """A ``caller`` finds only its own runs, and an operator any."""
    tx.lock(run_chain(run))
    row = runs.get(tx, run)
    if row is None:
        raise Refused(Code.NOT_FOUND, f"There is no run {run!r} in {tx.database.name}.")
    if caller is not None:
        check_caller(row, caller)
    return row


def check_caller(row: RunRow, caller: str) -> None:
    """It does not say whose the run is, since callers may be strangers to each other."""
    if row.caller != caller:
        raise Refused(
            Code.OTHER_CALLER,
            f"Run {row.id!r} belongs to another caller than {caller!r}. Use another id, or carry "
            "their work on with guard.run(..., take_over=True).",
        )


def recover(tx: Tx, row: RunRow, now: int) -> None:
    """Put a run whose owner died in order: its calls in flight are unknown, and it is parked."""
    if row.owner is None or tx.alive(row.owner):
        return
    chain = run_chain(row.id)
    lost = journal.abandon(tx, chain, now, dead_only=True)
    demand.unreserve(tx, row.id)
    runs.release(tx, row.id)
    row.owner = None
    head, parked = receipts.head(tx, chain), row.state == RunState.PARKED
    # An undo follows the handoff, which is then out of date.
    outdated = parked and head and head.seq < receipts.last(tx, chain)[0]
    if lost or outdated or row.state == RunState.RUNNING:
        last = runs.handoff(tx, row.id) if parked else None
        handoffs.hand_off(tx, row.id, row.caller, _why(tx, row.id, last, "Its owner died."), now)
        row.state = RunState.PARKED.value
    receipts.seal(tx, chain)


def _why(tx: Tx, run: str, last: Handoff | None, otherwise: str) -> Verdict:
    """What holds a run now: its unknown steps, and the losses that parked it."""
    findings = [one for one in last.findings if one.topic is not Topic.RUN] if last else []
    verdict = Verdict.of(findings)
    if unknown := steps.in_state(tx, run_chain(run), State.UNKNOWN, 1):
        return Verdict.of([*handoffs.unknown_outcome(unknown[0].key).findings, *findings])
    if verdict.stops:
        return verdict
    return handoffs.stop(Code.INTERRUPTED, f"{otherwise} Resume the run to carry it on.")


def handoff(tx: Tx, run: str, now: int, caller: str | None = None) -> Handoff:
    row = find(tx, run, caller)
    recover(tx, row, now)
    if row.state == RunState.FAILED and row.owner is None:
        return handoffs.hand_off(
            tx, run, row.caller, _why(tx, run, None, "It raised an error."), now
        )
    held = runs.handoff(tx, run)
    if held is None or row.state not in (RunState.PARKED, RunState.TRANSFERRED):
        state = row.state.replace("_", " ")
        raise Refused(Code.NOT_FOUND, f"Run {run!r} is {state}, so it has no handoff.")
    return held


def resolve(
    tx: Tx, run: str, key: str, happened: bool, result: object, now: int, caller: str | None = None
) -> Step:
    row = find(tx, run, caller)
    if row.state in CLOSED:
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} was {row.state}, so it cannot change here.")
    recover(tx, row, now)
    step = None if happened else _excuse(tx, run, key, now)
    step = step or journal.resolve(tx, run_chain(run), key, happened, result, now, "operator")
    jobs.wake(tx, run)
    if row.state == RunState.PARKED and row.owner is None:
        why = _why(tx, run, runs.handoff(tx, run), f"Step {key!r} is settled.")
        handoffs.hand_off(tx, run, row.caller, why, now)
    receipts.seal(tx, run_chain(run))
    return step


def _excuse(tx: Tx, run: str, key: str, now: int) -> Step | None:
    """If it is an agent's call that failed, let the agent end without it."""
    call = steps.get(tx, run_chain(run), key)
    if call is None or call.state != State.FAILED or not (place := excuse_key(call)):
        return None
    excuse = replace(call, key=place, effect="read", started=now, ended=now, arguments=None)
    journal.keep_result(excuse, f"A person said that the agent may end without {key}.")
    journal.conclude_read(tx, excuse, now, used=True)
    return call


def discard(tx: Tx, run: str, half_done: bool, now: int) -> None:
    """Give a stopped run up for good. What it did stands, and it can then be pruned."""
    row, chain = find(tx, run), run_chain(run)
    if tx.alive(row.owner):
        raise Refused(Code.RUN_BUSY, f"Run {run!r} has a live owner. Wait until it is left.")
    recover(tx, row, now)
    if row.state not in (RunState.PARKED, RunState.FAILED):
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} is {row.state}, so nothing is left of it.")
    if unknown := steps.in_state(tx, chain, State.UNKNOWN, 1):
        raise Refused(Code.OUTCOME_UNKNOWN, handoffs.unknown_outcome(unknown[0].key).directive)
    groups = runs.open_groups(tx, run)
    if groups and not half_done:
        message = f"Run {run!r} has a half-done group. Roll it back, or add --half-done."
        raise Refused(Code.GROUP_INCOMPLETE, message)
    for group in groups:
        runs.close_group(tx, run, group)
    facts = {"half_done_groups": groups}
    states.move(tx, run, row.state, RunState.DISCARDED, now, facts, signed=True)
    receipts.seal(tx, chain)
