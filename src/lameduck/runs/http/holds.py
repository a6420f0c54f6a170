"""Losses that are too narrow or too brief for the store: one URL's, and those inside one step."""

import threading
from typing import NamedTuple

from lameduck.core.evidence import Evidence, learn
from lameduck.core.standing import Standing

_MOST = 1024


class Key(NamedTuple):
    caller: str
    credential: str
    reach: str


class Holds:
    def __init__(self) -> None:
        self._held: dict[Key, Evidence] = {}
        self._lock = threading.Lock()
        self.stood_in: set[str | None] = set()
        """The stored losses for which a step has been given a response in place of an error."""

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, key: Key, capability: str, loss: Standing, now: int) -> None:
        with self._lock:
            old = self._held.pop(key, None)
            self._held[key] = learn(old, capability, key.caller, loss, now)
            if len(self._held) > _MOST:
                del self._held[next(iter(self._held))]

    def find(self, *keys: Key) -> list[Evidence]:
        return [held for key in keys if (held := self._held.get(key))]

    def lift(self, *keys: Key) -> None:
        with self._lock:
            for key in keys:
                self._held.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
