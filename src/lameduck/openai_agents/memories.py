"""Keeps a replayed conversation from standing twice in one of the SDK's sessions.

A session can only be changed at its end. So an earlier try is taken off if nothing else follows it.
Otherwise it stays, and the session is not given those items again.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from lameduck.runs import around
from lameduck.runs.agents.earlier_tries import EarlierTry
from lameduck.runs.session import Session


class _Kept:
    """What a session has of a conversation that is being replayed."""

    def __init__(self, memory: Any, items: list[Any], prompt: list[Any]) -> None:
        self.memory = memory
        """It is known by its id, which must not pass to another."""
        self.marks = Counter(map(_mark, items))
        """Each keeps one item out, since a later message may have the same words."""
        self.prompt = prompt

    def new_among(self, items: list[Any]) -> list[Any]:
        """The prompt is said again before the first of them, since others came between."""
        new = []
        for item in items:
            if self.marks[mark := _mark(item)]:
                self.marks[mark] -= 1
            else:
                again, self.prompt = self.prompt, []
                new += [item] if item.get("role") == "user" else [*again, item]
        return new


def _mark(item: Any) -> str:
    if call := item.get("call_id"):
        return f"{item.get('type')} {call}"
    content = item.get("content") or item.get("id")
    if isinstance(content, list):
        content = [part.get("text", part) for part in content]
    return f"{item.get('role')} {content}"


async def prepare(
    session: Session, memory: Any, items: list[Any], earlier: EarlierTry | None
) -> None:
    """``items`` are the history and the prompt that a conversation has been opened with."""
    session.active.agents.pop((_Kept, id(memory)), None)
    if earlier is None:
        return
    if earlier.is_alone and await _forget(memory, items[earlier.answers.start - 1 :]):
        return
    prompt = items[earlier.again.start :]
    own = items[earlier.answers.start : earlier.answers.stop]
    has_ended = bool(own) and own[-1].get("role") == "assistant"
    if await memory.get_items(len(prompt)) == prompt:
        for _ in prompt:
            await memory.pop_item()
    else:  # A stream has not saved it yet.
        own += prompt
    own += _carried_on(items[earlier.answers.stop : earlier.again.start], prompt)
    session.active.agents[_Kept, id(memory)] = _Kept(memory, own, [] if has_ended else prompt)
    if not hasattr(memory.add_items, "_lameduck"):
        with suppress(AttributeError):  # One with slots is given the items twice.
            memory.add_items = _only_new(memory.add_items, id(memory))


def _carried_on(later: list[Any], prompt: list[Any]) -> list[Any]:
    """What a try in between has added, after saying the prompt again."""
    found, is_ours = [], False
    for item in later:
        if item.get("role") == "user":
            is_ours = item == prompt[-1]
        elif is_ours:
            found.append(item)
    return found


def _only_new(add_items: Callable[..., Any], memory: int) -> Callable[..., Any]:
    @wraps(add_items)
    async def add_new_items(items: list[Any], **options: Any) -> None:
        session = around.session()
        kept = session.active.agents.get((_Kept, memory)) if session else None
        await add_items(kept.new_among(items) if kept else items, **options)

    vars(add_new_items)["_lameduck"] = True
    return add_new_items


async def _forget(memory: Any, items: list[Any]) -> bool:
    """Take an earlier try off a session's end. ``items`` go from the prompt to the prompt again."""
    latest = await memory.get_items(len(items) - 1)
    ends = [items[0], items[-2]], [items[1], items[-1]]  # The new prompt may not be saved yet.
    if len(latest) != len(items) - 1 or [latest[0], latest[-1]] not in ends:
        return False
    for _ in latest:
        await memory.pop_item()
    return True
