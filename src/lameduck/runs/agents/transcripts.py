"""A run's conversations as lines of text, so that its handoff is enough to carry on from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import json

from lameduck.core.masks import scrubbed
from lameduck.core.steps import State, Step
from lameduck.store import steps
from lameduck.store.agents import conversations
from lameduck.store.agents.conversations import ConversationRow
from lameduck.store.database import Tx
from lameduck.store.values import codec

REPLY = "lameduck.reply"
"""The one key of a call's stored result, where that is more than the tool's own value."""

_MOST_CONVERSATIONS, _MOST_TURNS, _MOST_HISTORY = 5, 30, 10
_LONGEST_PROMPT, _LONGEST_TEXT = 8000, 1000
_DIGEST_OF_CALL = re.compile(r" #[0-9a-f]{8}\]")
"""It could confirm a guess of a secret among the arguments."""
_BECAME = {
    State.STARTED: "under way, and may have happened",
    State.UNKNOWN: "may or may not have happened",
    State.NOT_DONE: "not made",
    State.UNDOING: "being undone",
    State.UNDONE: "undone",
}


def opening(said: Sequence[tuple[str, str]]) -> str:
    said = [(by, _DIGEST_OF_CALL.sub("]", text)) for by, text in said]
    *history, last = [one for one in said if one[0] != "other"][-_MOST_HISTORY:] or [("user", "")]
    lines = [f"{by}: {scrubbed(text, _LONGEST_TEXT)}" for by, text in history]
    return "\n".join([*lines, f"{last[0]}: {scrubbed(last[1], _LONGEST_PROMPT)}"])


def summary(text: str, calls: Iterable[tuple[str, bytes]]) -> dict[str, Any]:
    """What is kept of a turn beside the framework's record. Arguments come masked, as JSON."""
    return {
        "text": scrubbed(text, _LONGEST_TEXT) if text else "",
        "calls": [_call(name, arguments) for name, arguments in calls],
    }


def _call(name: str, arguments: bytes) -> str:
    text = json.encode(codec.unmasked(arguments)) if b'"$"' in arguments else arguments
    more = "..." if len(text) > _LONGEST_TEXT else ""
    return f"{name}({text[:_LONGEST_TEXT].decode(errors='ignore')}{more})"


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.encode(value, enc_hook=repr).decode()
    return scrubbed(text, _LONGEST_TEXT)


def of_run(tx: Tx, run: str) -> dict[str, list[str]]:
    """The latest conversations, by key."""
    rows = conversations.of_run(tx, run)
    past = conversations.steps_of(tx, run) if rows else {}

    def stopped_in_it(row: ConversationRow) -> bool:
        latest = next(reversed(past[row.number].values()), None)
        answered = latest and latest.state == State.DONE and "/call-" not in latest.key
        return not (latest and answered and not _kept(tx, latest, {}).get("calls"))

    shown = sorted(rows, key=stopped_in_it)[-_MOST_CONVERSATIONS:]
    return {
        conversations.key_of(row.number): list(_lines(tx, row, past[row.number]))
        for row in sorted(shown, key=lambda row: row.number)
    }


def _lines(tx: Tx, row: ConversationRow, past: dict[str, Step]) -> Iterator[str]:
    if row.scope:
        yield f"(inside step {row.scope})"
    yield from row.opening.splitlines()
    turns = [past.get(conversations.turn_key(row.number, n)) for n in range(1, len(past) + 1)]
    answered = [turn for turn in turns if turn and turn.state == State.DONE]
    left_out = max(len(answered) - _MOST_TURNS, 0)
    if left_out:
        yield f"({left_out} earlier turns are left out)"
    before_first = conversations.call_key(row.number, 0, "")
    for step in (step for key, step in past.items() if key.startswith(before_first)):
        arguments = steps.payload(tx, step, "arguments") or b"{}"
        yield f"call {_call(step.tool, arguments)}: {_became(tx, step)}"
    for number, turn in enumerate(answered[left_out:], left_out + 1):
        kept = _kept(tx, turn, {})
        if kept.get("text"):
            yield f"model: {kept['text']}"
        for place, call in enumerate(kept.get("calls", ()), 1):
            made = past.get(conversations.call_key(row.number, number, place))
            yield f"call {call}: {_became(tx, made) if made else _BECAME[State.NOT_DONE]}"


def _kept(tx: Tx, step: Step, default: Any = None) -> Any:
    body = steps.payload(tx, step, "result")
    return codec.shown(body) if body else default


def _became(tx: Tx, step: Step) -> str:
    if step.state in _BECAME:
        return _BECAME[State(step.state)]
    value, error = _kept(tx, step), None
    if isinstance(value, dict) and REPLY in value:
        value, error = value[REPLY][:2]
    if step.state == State.FAILED:
        return f"failed: {_short(error or value)}"
    return f"done: {_short(value)}"
