"""What a chain's receipts say that its run and steps must be, and where the rows differ."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from lameduck import journal
from lameduck.core.receipts import Kind, Receipt
from lameduck.core.run_states import RunState, state_recorded_by
from lameduck.core.steps import UNDO, UNDONE_BY, State, Step
from lameduck.store import audit, steps
from lameduck.store.database import Tx
from lameduck.store.steps import Part

_CALL = ("attempt", "capability", "tool", "effect", "arguments")


class _Try(Struct, gc=False):
    seq: int
    call: list[Any] | None
    """None if its intent was trimmed away."""
    state: str
    result: str | None = None
    kept: str | None = None


def _began(seq: int, facts: dict[str, Any], state: str) -> _Try:
    call = [facts[name] for name in _CALL]
    return _Try(seq, call, state, facts.get("result"), facts.get("kept"))


class Replay:
    """Follows the journal's rules for a step's row, from the receipts alone."""

    def __init__(self, chain: str, first: int) -> None:
        self.chain, self.first = chain, first
        self.state: str | None = RunState.RUNNING if first == 1 else None
        self.handoff: str | None = None
        self._tries: dict[str, _Try] = {}

    def take(self, receipt: Receipt) -> None:
        kind, facts = receipt.kind, receipt.facts
        if kind == Kind.INTENT:
            self._intent(receipt.seq, facts)
        elif kind == Kind.OUTCOME:
            self._outcome(receipt.seq, facts)
        else:
            self.state = state_recorded_by(kind, facts) or self.state
            if kind == Kind.COMPLETION:
                self.handoff = facts.get("handoff", self.handoff)
            elif kind == Kind.PRUNED:
                self.handoff, self._tries = None, {}

    def _intent(self, seq: int, facts: dict[str, Any]) -> None:
        key = facts["key"]
        self._tries[key] = _began(seq, facts, State.STARTED)
        if not key.startswith(UNDO):
            self._tries.pop(UNDO + key, None)
        elif undone := self._tries.get(key.removeprefix(UNDO)):
            undone.state = State.UNDOING

    def _outcome(self, seq: int, facts: dict[str, Any]) -> None:
        key, state, result = facts["key"], facts["state"], facts.get("result")
        if "intent" not in facts:
            self._tries[key] = _began(seq, facts, state)
            return
        tried = self._tries.get(key)
        if tried is None and facts["intent"] < self.first:
            tried = self._tries[key] = _Try(facts["intent"], None, state)
        if tried and tried.seq == facts["intent"]:
            tried.state, tried.result = state, result
            tried.kept = facts.get("kept", tried.kept)
            if tried.call and facts["by"] == "undo":
                tried.call[0] += 1
        if key.startswith(UNDO) and (undone := self._tries.get(key.removeprefix(UNDO))):
            undone.state = UNDONE_BY.get(State(state), undone.state)

    def disagreements(self, tx: Tx) -> Iterator[tuple[int, str]]:
        """(receipt, message). Call it once, after the last receipt."""
        for step in audit.steps(tx, self.chain):
            tried = self._tries.pop(step.key, None)
            if tried and (tried.call or tried.seq == step.seq):
                if wrong := _difference(tx, step, tried):
                    yield tried.seq, f"Step {step.key!r} differs from its receipts in its {wrong}."
            elif step.seq >= self.first:
                yield step.seq, f"Step {step.key!r} has no receipt."
        # A chain is trimmed together with its old steps, but not at exactly the same place.
        for key, tried in self._tries.items() if self.first == 1 else ():
            yield tried.seq, f"Step {key!r} is missing, so it could be made again."


def _difference(tx: Tx, step: Step, tried: _Try) -> str | None:
    about = journal.about(step)
    if step.seq != tried.seq:
        return "place"
    for name, said in zip(_CALL, tried.call or (), strict=False):
        if about[name] != said:
            return name
    if step.state != tried.state:
        return f"state ({step.state}, not {tried.state})"
    if tried.result != _digest(tx, step, "result"):
        return "result"
    return "arguments" if tried.call and tried.kept != _digest(tx, step, "arguments") else None


def _digest(tx: Tx, step: Step, part: Part) -> str | None:
    body = steps.payload(tx, step, part)
    if body is None:
        return None
    return journal.payload_digest(step, body) if isinstance(body, bytes) else "not bytes"
