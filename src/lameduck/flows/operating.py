"""What an operator does to runs and capabilities. Each function is one transaction's body."""

from datetime import datetime

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.evidence import Evidence
from lameduck.core.handoff import Handoff
from lameduck.core.receipts import capability_chain, run_chain
from lameduck.core.run_states import CLOSED, RunState
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.steps import State, Step
from lameduck.core.times import micros, show_time
from lameduck.core.verdict import Topic, Verdict
from lameduck.errors import Refused
from lameduck.flows import journal, learning, parking, reporting, states
from lameduck.store import demand, receipts, runs, standings, steps
from lameduck.store.database import Tx
from lameduck.store.runs import RunRow


def find(tx: Tx, run: str) -> RunRow:
    tx.lock(run_chain(run))
    return reporting.find(tx, run)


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
        parking.hand_off(tx, row.id, row.caller, _why(tx, row.id, last, "Its owner died."), now)
        row.state = RunState.PARKED.value
    receipts.seal(tx, chain)


def _why(tx: Tx, run: str, last: Handoff | None, otherwise: str) -> Verdict:
    """What holds a run now: its unknown steps, and the losses that parked it."""
    findings = [one for one in last.findings if one.topic is not Topic.RUN] if last else []
    verdict = Verdict.of(findings)
    if unknown := steps.in_state(tx, run_chain(run), State.UNKNOWN, 1):
        return Verdict.of([*parking.unknown_outcome(unknown[0].key).findings, *findings])
    if verdict.stops:
        return verdict
    return parking.stop(Code.INTERRUPTED, f"{otherwise} Resume the run to carry it on.")


def handoff(tx: Tx, run: str, now: int) -> Handoff:
    row = find(tx, run)
    recover(tx, row, now)
    if row.state == RunState.FAILED and row.owner is None:
        return parking.hand_off(
            tx, run, row.caller, _why(tx, run, None, "It raised an error."), now
        )
    held = runs.handoff(tx, run)
    if held is None or row.state not in (RunState.PARKED, RunState.TRANSFERRED):
        state = row.state.replace("_", " ")
        raise Refused(Code.NOT_FOUND, f"Run {run!r} is {state}, so it has no handoff.")
    return held


def resolve(tx: Tx, run: str, key: str, happened: bool, result: object, now: int) -> Step:
    row = find(tx, run)
    if row.state in CLOSED:
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} was {row.state}, so it cannot change here.")
    recover(tx, row, now)
    step = journal.resolve(tx, run_chain(run), key, happened, result, now, "operator")
    if row.state == RunState.PARKED and row.owner is None:
        why = _why(tx, run, runs.handoff(tx, run), f"Step {key!r} is settled.")
        parking.hand_off(tx, run, row.caller, why, now)
    receipts.seal(tx, run_chain(run))
    return step


def discard(tx: Tx, run: str, half_done: bool, now: int) -> None:
    """Give a stopped run up for good. What it did stands, and it can then be pruned."""
    row, chain = find(tx, run), run_chain(run)
    if tx.alive(row.owner):
        raise Refused(Code.RUN_BUSY, f"Run {run!r} has a live owner. Wait until it is left.")
    recover(tx, row, now)
    if row.state not in (RunState.PARKED, RunState.FAILED):
        raise Refused(Code.RUN_CLOSED, f"Run {run!r} is {row.state}, so nothing is left of it.")
    if unknown := steps.in_state(tx, chain, State.UNKNOWN, 1):
        raise Refused(Code.OUTCOME_UNKNOWN, parking.unknown_outcome(unknown[0].key).directive)
    groups = runs.open_groups(tx, run)
    if groups and not half_done:
        message = f"Run {run!r} has a half-done group. Roll it back, or add --half-done."
        raise Refused(Code.GROUP_INCOMPLETE, message)
    for group in groups:
        runs.close_group(tx, run, group)
    facts = {"half_done_groups": groups}
    states.move(tx, run, row.state, RunState.DISCARDED, now, facts, signed=True)
    receipts.seal(tx, chain)


def check_window(
    name: str, cutoff: datetime | None, deadline: datetime, successor: str | None
) -> None:
    end = micros(deadline, "deadline")
    if cutoff and micros(cutoff, "cutoff") > end:
        raise ValueError(f"The cutoff {show_time(cutoff)} is after the deadline {show_time(end)}.")
    if successor == name:
        raise ValueError(f"{name} cannot be its own successor.")


def retire(
    tx: Tx,
    capability: str,
    cutoff: datetime | None,
    deadline: datetime,
    successor: str | None,
    now: int,
) -> Standing:
    """Close a capability to new runs at the cutoff, by default the deadline, and to all then."""
    check_window(capability, cutoff, deadline, successor)
    standing = replace(
        _imposed(tx, EVERY, capability),
        cutoff=cutoff or deadline,
        deadline=deadline,
        successor=successor,
    )
    learning.record(tx, EVERY, capability, standing, now)
    return standing


def successor_of(tx: Tx, capability: str) -> str | None:
    """The one that an operator named, which moving the deadline does not take back."""
    held = standings.get(tx, EVERY, capability, Source.OPERATOR)
    return held.standing.successor if held else None


def revoke(tx: Tx, capability: str, caller: str | None, reason: str | None, now: int) -> None:
    """Deny a capability at once, to one caller or to all."""
    standing = replace(_imposed(tx, caller or EVERY, capability), granted=False, reason=reason)
    learning.record(tx, caller or EVERY, capability, standing, now)


def restore(tx: Tx, capability: str, caller: str | None, now: int) -> list[Evidence]:
    """Lift what was imposed and forget what was observed. Returns what it lifted.

    Giving access back does not call off an end that is yet to come. That takes a second restore.
    """
    tx.lock(capability_chain(capability))
    held = [e for e in standings.of_capability(tx, capability) if caller in (None, e.caller)]
    denied = any(not evidence.standing.granted for evidence in held)
    lifted = []
    for evidence in held:
        standing = evidence.standing
        ends = filter(None, (standing.deadline, standing.credential_expires))
        if denied and standing.ending and all(micros(end) > now for end in ends):
            if standing.granted:
                continue
            granted = replace(standing, granted=True, loss=None, reason=None, retry_at=None)
            learning.record(tx, evidence.caller, capability, granted, now)
        elif standing.ending or not standing.granted or (standing.rationed and standing.observed):
            learning.forget(tx, evidence, now, Source.OPERATOR)
        else:
            continue
        lifted.append(evidence)
    return lifted


def _imposed(tx: Tx, caller: str, capability: str) -> Standing:
    tx.lock(capability_chain(capability))
    held = standings.get(tx, caller, capability, Source.OPERATOR)
    return held.standing if held else Standing(source=Source.OPERATOR)
