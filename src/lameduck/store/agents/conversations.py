"""An agent's conversations, and the keys of their steps."""

import re
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import astuple

from lameduck.core.receipts import run_chain
from lameduck.core.steps import Step
from lameduck.store import steps
from lameduck.store.database import Tx
from lameduck.store.sql import insert, select

_PREFIX = "agent-"
_KEY = re.compile(rf"{_PREFIX}([0-9]{{1,9}})/")


class ConversationRow(Struct, frozen=True):
    """A conversation as it is stored. The fields are the table's columns."""

    run: str
    number: int
    scope: str
    history: str
    prompt: str
    opening: str


_INSERT = insert("conversations", ConversationRow.__struct_fields__)
_SELECT = select("conversations", ConversationRow.__struct_fields__)


def key_of(number: int) -> str:
    return f"{_PREFIX}{number}"


def turn_key(number: int, turn: int) -> str:
    return f"{_PREFIX}{number}/turn-{turn}"


def call_key(number: int, turn: int, place: int | str) -> str:
    return f"{_PREFIX}{number}/turn-{turn}/call-{place}"


def number_in(key: str) -> int:
    """The conversation that a step belongs to, or 0."""
    match = _KEY.match(key)
    return int(match[1]) if match else 0


def excuse_key(call: Step) -> str | None:
    """Where a person's word is kept that an agent may end without a tool's refused calls."""
    match = _KEY.match(call.key)
    return f"{match[0]}without-{call.tool}" if match and "/call-" in call.key else None


def add(tx: Tx, row: ConversationRow) -> None:
    tx.do(_INSERT, *astuple(row))


def set_opening(tx: Tx, row: ConversationRow, text: str) -> None:
    """With the digests of ``row``. What it said before is erased."""
    tx.do(
        "UPDATE conversations SET opening = ?, history = ?, prompt = ?"
        " WHERE run = ? AND number = ?",
        *(text, row.history, row.prompt, row.run, row.number),
    )
    tx.leaves_traces |= tx.database.serial


def of_run(tx: Tx, run: str) -> list[ConversationRow]:
    rows = tx.all(f"{_SELECT} WHERE run = ? ORDER BY number", run)
    return [ConversationRow(*row) for row in rows]


def steps_of(tx: Tx, run: str, number: int | None = None) -> dict[int, dict[str, Step]]:
    """The steps of each conversation, or of one, by key and in the order that they began."""
    prefix = _PREFIX if number is None else f"{key_of(number)}/"
    test = f"chain = ? AND substr(key, 1, {len(prefix)}) = ? ORDER BY seq"
    found: dict[int, dict[str, Step]] = defaultdict(dict)
    for step in steps.where(tx, test, run_chain(run), prefix):
        if match := _KEY.match(step.key):
            found[int(match[1])][step.key] = step
    return found
