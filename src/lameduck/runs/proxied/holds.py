"""Holds: a proxied write is not sent again while its client does not know how it ended.

The state of a hold's step says why. It is under way, its answer was lost, or it worked unseen.
"""

from msgspec import Struct

from lameduck import journal
from lameduck.core.outcomes import TABLE, Outcome, state_after
from lameduck.core.steps import UNSETTLED, State, Step
from lameduck.runs.proxied import lifetime
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import receipts, relay, steps
from lameduck.store.database import Tx
from lameduck.store.relay import Hold as Hold

WHY = {
    Outcome.FAILED: "The server answered with an error.",
    Outcome.REFUSED: "It was not sent, was turned away, or stopped to ask the user.",
    Outcome.CANCELLED: "The client cancelled it before the answer came.",
    Outcome.LOST: "Its answer was lost.",
}
"""What the journal keeps in place of the server's words, which may repeat a secret."""


class UnderWay(Struct):
    """The same write has been sent, and may still be answered."""

    hold: Hold


class MayRepeat(Struct):
    """A write that may be the same has no outcome that its client knows."""

    hold: Hold
    is_under_way: bool = False
    is_likely_another: bool = False
    """Then this one waits for it, and is sent if that one's client gets an answer."""


class WorkedUnseen(Struct):
    """The same write worked, and the client has to be told once."""

    hold: Hold


def is_under_way(tx: Tx, hold: Hold) -> bool:
    return hold.state == State.STARTED and tx.alive(hold.owner)


def is_unknown(tx: Tx, hold: Hold) -> bool:
    return hold.state != State.DONE and not is_under_way(tx, hold)


def unknown(tx: Tx, run: ProxiedRun) -> list[Hold]:
    """The caller's writes that will get no answer."""
    return [hold for hold in relay.holds(tx, run.caller) if is_unknown(tx, hold)]


def latest(tx: Tx, hold: Hold) -> Hold:
    """A hold with its step's state of now, even if it has been released."""
    step = steps.get(tx, hold.chain, hold.key)
    return hold._replace(state=step.state if step else State.NOT_DONE)


def still_under_way(tx: Tx, run: ProxiedRun, hold: Hold) -> bool:
    return is_under_way(tx, latest(tx, hold))


def meet_twin(tx: Tx, run: ProxiedRun, digest: str) -> Hold | None:
    """The identical write that is under way, if there is one.

    Whoever asks again may have given up on the first, so its hold is made to outlast its answer.
    """
    for hold in relay.holds(tx, run.caller, digest):
        if is_under_way(tx, hold):
            relay.prolong(tx, run.caller, digest, hold.key)
            return hold
    return None


def tell(tx: Tx, run: ProxiedRun, digest: str) -> bool:
    """Release the identical writes that worked unseen. False if another call was told first."""
    done = [hold for hold in relay.holds(tx, run.caller, digest) if hold.state == State.DONE]
    for hold in done:
        relay.release(tx, run.caller, digest, hold.key)
    return bool(done)


def unseen(tx: Tx, run: ProxiedRun, step: Step) -> None:
    until = run.access.clock.now() + TABLE[Outcome.UNSEEN].held_for
    relay.hold_until(tx, run.caller, step, until)


def settle(tx: Tx, run: ProxiedRun, chain: str, key: str, outcome: Outcome, by: str) -> None:
    """What became of a call is known after all."""
    tx.lock(chain)
    step, now = steps.get(tx, chain, key), run.access.clock.now()
    if step is None:
        return
    state = state_after(outcome, step.effect, model_reads=True)
    if step.state in UNSETTLED or (step.state == State.NOT_DONE and state is State.DONE):
        step.state, step.ended, step.error = state.value, now, WHY.get(outcome)
        journal.conclude(tx, step, now, by)
        receipts.seal(tx, chain)
        if outcome is Outcome.UNSEEN and step.effect == "write":
            unseen(tx, run, step)
        elif state is not State.UNKNOWN:
            relay.release(tx, run.caller, step.digest, step.key)
        lifetime.tidy(tx, chain.partition(":")[2], now)


def expect_task(tx: Tx, run: ProxiedRun, step: Step, task: str) -> None:
    """The answer will come as the end of a task, perhaps to another process."""
    relay.hold_for_task(tx, run.caller, step, task)


def settle_task(tx: Tx, run: ProxiedRun, task: str, outcome: Outcome) -> None:
    if hold := relay.hold_of_task(tx, run.caller, task):
        settle(tx, run, hold.chain, hold.key, outcome, "task")
