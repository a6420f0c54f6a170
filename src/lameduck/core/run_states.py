"""The states of a run, how it comes to each, and the receipt that records it."""

from enum import StrEnum
from typing import NamedTuple

from lameduck.core.receipts import Kind


class RunState(StrEnum):
    RUNNING = "running"
    PARKED = "parked"
    FAILED = "failed"
    FINISHED = "finished"
    ROLLED_BACK = "rolled_back"
    TRANSFERRED = "transferred"
    DISCARDED = "discarded"
    PRUNED = "pruned"


class Transition(NamedTuple):
    sources: tuple[RunState, ...]
    receipt: Kind
    facts: dict[str, str]
    """By these a receipt of that kind is known to record the transition."""


_STOPPED = (RunState.PARKED, RunState.FAILED)
_UNFINISHED = (RunState.RUNNING, *_STOPPED)
_OPEN = (*_UNFINISHED, RunState.FINISHED, RunState.ROLLED_BACK)
_OVER = (RunState.FINISHED, RunState.ROLLED_BACK, RunState.TRANSFERRED, RunState.DISCARDED)

TRANSITIONS = {
    RunState.RUNNING: Transition(_OPEN, Kind.HANDLING, {"action": "resumed"}),
    # A transferred run is parked in the store that it arrives in.
    RunState.PARKED: Transition(
        (*_OPEN, RunState.TRANSFERRED), Kind.HANDLING, {"action": "parked"}
    ),
    RunState.FAILED: Transition(_UNFINISHED, Kind.COMPLETION, {"outcome": "failed"}),
    RunState.FINISHED: Transition(_UNFINISHED, Kind.COMPLETION, {"outcome": "finished"}),
    RunState.ROLLED_BACK: Transition(_OPEN, Kind.COMPLETION, {"outcome": "rolled_back"}),
    RunState.TRANSFERRED: Transition(_STOPPED, Kind.HANDLING, {"action": "transferred"}),
    RunState.DISCARDED: Transition(_STOPPED, Kind.COMPLETION, {"outcome": "discarded"}),
    # Clients kill their servers at will, so a proxy's run may be over while stored as running.
    RunState.PRUNED: Transition((*_OVER, RunState.RUNNING), Kind.PRUNED, {}),
}
"""By the state that each leads to."""

CLOSED = {
    RunState.TRANSFERRED: "was transferred to another store. Resume it there",
    RunState.DISCARDED: "was discarded. Use a new id",
    RunState.PRUNED: "has finished and was pruned, so it cannot be replayed. Use a new id",
}
"""The states in which a run cannot be entered or changed, each with what to say of it."""


def state_recorded_by(kind: str, facts: dict[str, object]) -> RunState | None:
    """The state that a receipt leaves its run in, if it records a transition."""
    for state, transition in TRANSITIONS.items():
        if kind == transition.receipt and transition.facts.items() <= facts.items():
            return state
    return None
