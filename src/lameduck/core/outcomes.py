"""The table of outcomes: how a call ended, and what that makes of its step.

An adapter only says which row a call belongs to.
"""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from lameduck.core.steps import State
from lameduck.core.times import DAY, MINUTE


class Outcome(StrEnum):
    WORKED = "worked"
    REFUSED = "refused"
    """It had no effect: it was not sent, was turned away, or stopped to ask the user."""
    LOST = "lost"
    """No answer came."""
    CANCELLED = "cancelled"
    """Its caller chose not to wait for the answer."""
    FAILED = "failed"
    """It ended in any other error, which does not prove that nothing happened."""
    UNSEEN = "worked unseen"
    """It worked, but its caller had cancelled it or hung up, and may well ask for it again."""


class Row(NamedTuple):
    write: State
    read: State
    model_reads: State | None
    """The state of either where a model reads the error, and chooses whether to call again."""
    held_for: int
    """How long the proxy, whose calls have no keys, holds the same write back."""


TABLE = {
    #                      a write         a read          a model reads  held for
    Outcome.WORKED:    Row(State.DONE,     State.DONE,     None,          0),
    Outcome.REFUSED:   Row(State.NOT_DONE, State.NOT_DONE, None,          0),
    Outcome.LOST:      Row(State.UNKNOWN,  State.NOT_DONE, None,          DAY),
    Outcome.CANCELLED: Row(State.UNKNOWN,  State.NOT_DONE, None,          10 * MINUTE),
    Outcome.FAILED:    Row(State.UNKNOWN,  State.NOT_DONE, State.FAILED,  0),
    Outcome.UNSEEN:    Row(State.DONE,     State.DONE,     None,          30 * DAY),
}  # fmt: skip


@cache
def state_after(
    outcome: Outcome, effect: str, model_reads: bool = False, repeated: bool = False
) -> State:
    """``repeated`` says that an earlier try may have had an effect. Only a success settles that."""
    row = TABLE[outcome]
    if repeated and effect != "read" and row.write is not State.DONE:
        return State.UNKNOWN
    if model_reads and row.model_reads:
        return row.model_reads
    return row.read if effect == "read" else row.write
