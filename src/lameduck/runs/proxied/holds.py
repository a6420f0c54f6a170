"""Holds: a proxied write whose outcome is unknown keeps the same write from being sent again."""

from lameduck import journal
from lameduck.core.outcomes import Outcome, state_after
from lameduck.core.steps import UNSETTLED, State, Step
from lameduck.runs.proxied import lifetime
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import receipts, relay, steps
from lameduck.store.database import Tx
from lameduck.store.relay import Hold

__all__ = ["WHY", "Hold", "expect_task", "settle", "settle_task", "unknown"]

WHY = {
    Outcome.FAILED: "The server answered with an error.",
    Outcome.REFUSED: "It was not sent, was turned away, or stopped to ask the user.",
    Outcome.CANCELLED: "The client cancelled it before the answer came.",
    Outcome.LOST: "Its answer was lost.",
}
"""What the journal keeps in place of the server's words, which may repeat a secret."""


def unknown(tx: Tx, run: ProxiedRun, digest: str | None = None) -> list[Hold]:
    """The caller's writes that will get no answer: all, or those identical to one."""
    found = relay.holds(tx, run.caller, digest)
    return [hold for hold in found if hold.state == State.UNKNOWN or not tx.alive(hold.owner)]


def settle(tx: Tx, run: ProxiedRun, chain: str, key: str, outcome: Outcome, by: str) -> None:
    """What became of a call is known after all."""
    tx.lock(chain)
    step, now = steps.get(tx, chain, key), run.access.clock.now()
    if step is None:
        return
    if step.state in UNSETTLED or (step.state == State.NOT_DONE and outcome is Outcome.WORKED):
        step.state = state_after(outcome, step.effect, model_reads=True).value
        step.ended, step.error = now, WHY.get(outcome)
        journal.conclude(tx, step, now, by)
        receipts.seal(tx, chain)
        if step.state != State.UNKNOWN:
            relay.release(tx, run.caller, step)
        lifetime.tidy(tx, chain.partition(":")[2], now)


def expect_task(tx: Tx, run: ProxiedRun, step: Step, task: str) -> None:
    """The answer will come as the end of a task, perhaps to another process."""
    relay.hold_for_task(tx, run.caller, step, task)


def settle_task(tx: Tx, run: ProxiedRun, task: str, outcome: Outcome) -> None:
    if hold := relay.hold_of_task(tx, run.caller, task):
        settle(tx, run, hold.chain, hold.key, outcome, "task")
