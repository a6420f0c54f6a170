"""The states of a step, and what entering its key again does in each."""

from enum import Enum, StrEnum, auto
from hashlib import sha256
from typing import Literal

from msgspec import Struct

Effect = Literal["write", "idempotent", "read"]
UNDO = "undo/"
"""The key of an undo is this and the key of the step that it undoes."""


class State(StrEnum):
    STARTED = "started"
    DONE = "done"
    NOT_DONE = "not_done"
    UNKNOWN = "unknown"
    FAILED = "failed"
    """A model read its error, so it is neither held as unknown nor taken for not done."""
    UNDOING = "undoing"
    UNDONE = "undone"


TRANSITIONS: dict[State, dict[State, str]] = {
    State.STARTED: {
        State.DONE: "returned",
        State.NOT_DONE: "refused",
        State.UNKNOWN: "raised, cancelled or killed",
        State.FAILED: "a model read its error",
    },
    State.UNKNOWN: {
        State.DONE: "verified, resolved or answered late",
        State.NOT_DONE: "verified or resolved",
        State.FAILED: "answered late",
        State.STARTED: "repeated, if idempotent",
    },
    State.FAILED: {State.NOT_DONE: "group undone"},
    State.NOT_DONE: {
        State.STARTED: "tried again",
        State.DONE: "answered late",
    },
    State.DONE: {
        State.UNDOING: "undo started",
        State.NOT_DONE: "group undone, if a read",
        State.DONE: "result supplied",
    },
    State.UNDOING: {State.UNDONE: "undo done", State.DONE: "undo refused"},
    State.UNDONE: {State.STARTED: "new attempt"},
}
STARTED, DONE = State.STARTED.value, State.DONE.value
"""As plain text, for the code that every step runs: an enum's member is slow to reach and store."""
UNSETTLED = (State.STARTED, State.UNKNOWN)
UNDONE_BY = {State.DONE: State.UNDONE, State.NOT_DONE: State.DONE}
"""What the outcome of an undo makes of the step that it undoes."""


class Step(Struct):
    """A step as it is stored. The fields are the table's first columns, in order."""

    chain: str
    key: str
    seq: int
    """The number of the receipt that began this try, which orders the steps of a chain."""
    attempt: int
    state: str
    capability: str
    tool: str
    effect: str
    digest: str
    """Of the arguments."""
    group: str | None
    owner: str
    started: int
    ended: int | None = None
    error: str | None = None
    arguments: bytes | None = None
    result: bytes | None = None
    """None if it could not be stored; empty if it is too large to stand in the row."""


class Next(Enum):
    CALL = auto()
    REPLAY = auto()
    SETTLE = auto()
    FINISH_UNDO = auto()
    MISMATCH = auto()


def next_for(step: Step | None, capability: str, tool: str, digest: str) -> Next:
    """What to do when a key is entered, given what is stored under it."""
    if step is None or step.state in (State.NOT_DONE, State.UNDONE):
        return Next.CALL
    same = (step.capability, step.tool, step.digest) == (capability, tool, digest)
    if step.effect == "read":
        usable = same and step.state in (State.DONE, State.FAILED) and step.result is not None
        return Next.REPLAY if usable else Next.CALL
    if not same:
        return Next.MISMATCH
    if step.state in UNSETTLED:
        return Next.CALL if step.effect == "idempotent" else Next.SETTLE
    return Next.FINISH_UNDO if step.state == State.UNDOING else Next.REPLAY


def idempotency_key(nonce: str, step: Step) -> str:
    """The same for every try of one attempt, in any process and in any store."""
    text = f"{nonce}\0{step.key}\0{step.attempt}\0{step.tool}\0{step.digest}"
    return sha256(text.encode()).hexdigest()[:32]
