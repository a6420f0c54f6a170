"""The one place where a run's state is set."""

from collections.abc import Mapping

from lameduck.core.receipts import run_chain
from lameduck.core.run_states import TRANSITIONS, RunState
from lameduck.store import receipts, runs
from lameduck.store.database import Tx


def move(
    tx: Tx,
    run: str,
    was: str,
    state: RunState,
    now: int,
    facts: Mapping[str, object] | None = None,
    *,
    code: str | None = None,
    retry_at: int | None = None,
    signed: bool = False,
) -> None:
    """Put a run into a state, with its receipt. The caller has locked the run's chain."""
    transition = TRANSITIONS[state]
    if was not in transition.sources:
        raise AssertionError(f"Run {run!r} is {was}, so it cannot become {state}.")
    recorded = {**transition.facts, **(facts or {})}
    receipts.append(tx, run_chain(run), transition.receipt, now, recorded, signed=signed)
    runs.set_state(tx, run, state, now, code, retry_at)
