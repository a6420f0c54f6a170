"""The time that a run's many needs take, kept up from what has changed since it was last asked."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

from lameduck.core.estimate import Work
from lameduck.core.policy import Policy


class Changes:
    """Which names have another count than when they were last looked at."""

    def __init__(self) -> None:
        self._seen: tuple[Mapping[str, int], ...] = ()

    def since(self, *counts: Mapping[str, int]) -> set[str]:
        """A count that is changed in place has to be given as a copy."""
        seen, self._seen = self._seen or ({},) * len(counts), counts
        pairs = zip(counts, seen, strict=True)
        return {
            name for new, old in pairs if new is not old for name, _ in new.items() ^ old.items()
        }


class Workload:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[Work, Changes, set[str]] | None = None

    @contextmanager
    def kept(
        self, policy: Policy, counts: Sequence[Mapping[str, int]], named: set[str]
    ) -> Iterator[tuple[Work, set[str]]]:
        """The work, and the names whose part has to be set. ``named`` may differ from the plan."""
        with self._lock:
            kept, self._kept = self._kept, None  # It stays so unless all are set.
            if kept is None or kept[0].policy is not policy:
                kept = (Work(policy), Changes(), set())
            work, changes, before = kept
            yield work, changes.since(*counts) | before | named
            self._kept = (work, changes, named)


def in_use(counts: Mapping[str, int]) -> Iterator[str]:
    copy = dict(counts)
    return compress(copy, copy.values())
