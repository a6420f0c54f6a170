"""Which item of a batch a stored step was made for: the one with its key, or in its place."""

import copy
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from msgspec import Struct

from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, transact
from lameduck.errors import Parked, Refused
from lameduck.runs import stepping
from lameduck.runs.carrying_on import successors
from lameduck.runs.failures import mismatches
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.database import Mode
from lameduck.store.failures import exceptions
from lameduck.store.values import arguments, objects

_BY_PLACE = "_place"
"""In the digest of the first step of a batch without keys, since a key may be ``0`` too."""


class BatchItem(Struct):
    position: int
    key: str
    value: Any
    tool: Tool[..., Any]
    is_twin: bool = False
    """An item before it has the same key."""
    is_known: bool = False
    """Its key shows that it was sent before, whatever has changed in it since."""
    tried_before: bool = False
    stop: Verdict | None = None
    moves: int = 0
    """How many moves to a successor the run had made when it was started."""


class BatchItems:
    def __init__(
        self, session: Session, name: str, tool: Tool[..., Any], key: Callable[[Any], object] | None
    ) -> None:
        self._session, self.name, self.tool, self._key = session, name, tool, key
        self.taken = 0
        self._labels: set[str] = set()
        self._began = next(session.path.numbers)

    def take(self, value: Any) -> BatchItem:
        label = str(self.taken if self._key is None else _checked(self._key(value)))
        item = BatchItem(self.taken, f"{self.name}/{label}", value, self.tool)
        self.taken += 1
        if self._key is not None:
            item.is_twin = label in self._labels
            self._labels.add(label)
        item.tool = self._for(item, self.tool)
        return item

    def _for(self, item: BatchItem, tool: Tool[..., Any]) -> Tool[..., Any]:
        """Without a key, all that an item holds has to show that it is in its place."""
        if self._key is not None:
            return tool
        bound: dict[str, object] = {} if item.position else {_BY_PLACE: SimpleNamespace(id=0)}
        if placed := objects.placed(item.value):
            bound |= dict.fromkeys(tool.named((item.value,), {}), placed)
        if bound:
            tool = copy.copy(tool)
            tool.bound = {**tool.bound, **bound}
        return tool

    def check(self, samples: Sequence[Any]) -> Flow[None]:
        """Before anything is sent: could a later entry tell which items are done?"""
        if self.tool.effect == "read":
            return
        first = None if self._session.entry.new else (yield from self.stored(f"{self.name}/0"))
        if self._key is not None and first and f"{_BY_PLACE}.id=" in first.digest:
            raise Refused(
                Code.STEP_MISMATCH,
                f"The batch {self.name!r} in run {self._session.id!r} was begun without key=, so "
                "keys cannot show which items are done. Finish it with the same items in the same "
                "order, and use key= in a new run.",
            )
        if self._key is None and first is None:
            for value in filter(objects.is_anonymous, samples):
                raise TypeError(
                    f"Nothing tells one {type(value).__name__} of the batch {self.name!r} from "
                    "another, so a resume could repeat or skip it. Pass key= with a function that "
                    "gives each item's id, or map over the ids."
                )

    def follows(self) -> int:
        """A batch that was under way when another one stopped is not that one's fallback."""
        pending = list(self._session.path.pending.values())
        of_steps = (one.number + 1 for one in pending if not one.key.startswith(asked("")))
        return max([self._began, *of_steps])

    def keep_others_parked(self) -> None:
        """Nor is it a way round that one's stop, though its writes have cleared that."""
        for kept in list(self._session.path.pending.values()):
            is_beside = kept.number > self._began and kept.key.startswith(asked(""))
            error = exceptions.load(kept.body)[0] if is_beside and kept.body else None
            if isinstance(error, Parked):
                self._session.stop.verdict = Verdict.of([*error.handoff.findings])
                self._session.stop.keep_for(kept.key)

    def stored(self, key: str) -> Flow[Step | None]:
        session = self._session
        return transact(session.access.store, Mode.READ, steps.get, session.chain, key)

    def is_done(self, item: BatchItem) -> Flow[bool]:
        """Whether it was done before. Its result is not loaded."""
        session = self._session
        is_first_batch = session.entry.new and session.path.needs[asked(self.name)] == 1
        old = None if is_first_batch else (yield from self.stored(item.key))
        if old is None:
            return False
        item.tried_before = True
        if (maker := successors.maker_of(old, self.tool)) is None:
            return False
        maker = item.tool if maker is self.tool else self._for(item, maker)
        request = stepping.request_for(session, item.key, (maker, (item.value,), {}))
        request.recognise(old)
        same = request.digest == old.digest
        if not same and old.effect != "read":
            # Even an item that failed keeps its place: one that moved into it may have been done.
            if self._key is None:
                raise mismatches.other_key(session, old, request) or self._moved(item)
            others = arguments.other_objects(old.digest, request.digest)
            is_same_tool = not any(name.startswith("self.") for name in others)
            was_sent = old.state not in (State.NOT_DONE, State.UNDONE)
            item.is_known = was_sent and is_same_tool and not item.is_twin
        if old.state != State.DONE or not (same or item.is_known):
            return False
        session.plan.passed[old.capability] += 1
        if session.path.last_write:
            session.path.reached.add(item.key)
        return True

    def _moved(self, item: BatchItem) -> Refused:
        return Refused(
            Code.STEP_MISMATCH,
            f"Item {item.position} of the batch {self.name!r} in run {self._session.id!r} is not "
            "the one that stood there before. Give the same items in the same order. For a "
            "source that changes, read it in a step, or begin a new run's batch with key=. "
            "Give another batch another name.",
        )


def asked(name: str) -> str:
    """Under this, an entry counts its batches of one name."""
    return f"batch/{name}"


def _checked(key: object) -> object:
    if isinstance(key, bool) or not isinstance(key, str | int | UUID):
        raise TypeError(f"key= must give each item's id as a string or a number, not {key!r:.80}")
    return key
