"""The random bytes that a step draws once it may be retrying. They show which ids are new."""

import os
import random
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from lameduck.core.responses.generated import spellings
from lameduck.runs.admission import current

_KEPT, _LONGEST = 64, 64
_SOURCES: list[tuple[Any, str]] = [(os, "urandom"), (random, "_urandom")]
"""Those of `uuid` and of `secrets`."""
_installing = threading.Lock()


class Draws:
    def __init__(self) -> None:
        self._latest: deque[bytes] = deque(maxlen=_KEPT)
        self._are_noted = False

    def note(self, drawn: bytes) -> None:
        if self._are_noted:
            self._latest.append(spellings(drawn[:_LONGEST]))

    def spelled(self) -> bytes:
        return b"|".join(self._latest.copy())

    def start(self) -> None:
        self._are_noted = True
        with _installing:
            for module, name in _SOURCES:
                if not isinstance(source := getattr(module, name), _Noting):
                    setattr(module, name, _Noting(source))


class _Noting:
    """Not a function, which would become a method where a class keeps it."""

    def __init__(self, source: Callable[[int], bytes]) -> None:
        self.__wrapped__ = source

    def __call__(self, size: int, /) -> bytes:
        drawn, call = self.__wrapped__(size), current()
        draws = getattr(call and call.had_no_effect, "draws", None)
        if isinstance(draws, Draws):
            draws.note(drawn)
        return drawn
