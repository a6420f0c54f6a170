"""A run's steps by state, for its handoffs."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from msgspec import json

from lameduck.core.receipts import Kind
from lameduck.core.steps import UNDO, UNSETTLED, State, Step
from lameduck.store import receipts, steps
from lameduck.store.database import Row, Tx

_PAGE = 200
_LONG = 10_000
"""The receipts of a run whose keys are too many to hold in memory without need."""
_FEW_HANDOFFS = 4


class StepIndex:
    """Kept up from the receipts, since a long loop may park at every step.

    A long run's first few handoffs are read from its steps instead, which takes no memory.
    """

    def __init__(self, chain: str) -> None:
        self._chain = chain
        self._handoffs = 0
        self._forget()

    def _forget(self) -> None:
        self._first = self._seen = 0
        self._direct = False
        self._states: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._counts: Counter[tuple[str, str]] = Counter()

    def catch_up(self, tx: Tx) -> None:
        tx.on_rollback.append(self._forget)
        head, last = receipts.head(tx, self._chain), receipts.last(tx, self._chain)[0]
        self._handoffs += 1
        if last > _LONG and self._handoffs <= _FEW_HANDOFFS and not self._first:
            self._direct, self._counts = True, self._count(tx)
            return
        first = head.first if head else 1  # It moves when a proxy drops its old steps.
        if first != self._first or last < self._seen:
            self._forget()
            sql = "SELECT key, state, capability FROM steps WHERE chain = ? ORDER BY seq"
            self._add(tx.all(sql, self._chain))
            self._seen = last
        while page := receipts.page(tx, self._chain, self._seen, _PAGE):
            self._seen = page[-1].seq
            bodies = (one.body for one in page if one.kind in (Kind.INTENT, Kind.OUTCOME))
            keys = {json.decode(body)["facts"]["key"].removeprefix(UNDO) for body in bodies}
            keys |= {UNDO + key for key in keys}
            self._drop(keys)
            self._add((one.key, one.state, one.capability) for one in self._steps(tx, keys))
        self._first = first

    def _count(self, tx: Tx) -> Counter[tuple[str, str]]:
        rows = tx.all(
            "SELECT capability, state, count(*) FROM steps"
            f" WHERE chain = ? AND substr(key, 1, {len(UNDO)}) <> ? GROUP BY capability, state",
            *(self._chain, UNDO),
        )
        return Counter({(capability, state): number for capability, state, number in rows})

    def _add(self, rows: Iterable[Row]) -> None:
        for key, state, capability in rows:
            self._states[state][key] = sys.intern(capability)
            self._counts[capability, state] += not key.startswith(UNDO)

    def _drop(self, keys: Collection[str]) -> None:
        for state, held in self._states.items():
            for key in filter(held.__contains__, keys):
                self._counts[held.pop(key), state] -= not key.startswith(UNDO)

    def _steps(self, tx: Tx, keys: Collection[str]) -> list[Step]:
        if not keys:
            return []
        # Rounded up, so that few different statements are prepared.
        padded = [*keys, *[""] * (-len(keys) % 50)]
        test = f"chain = ? AND key IN ({', '.join('?' * len(padded))})"
        found = steps.where(tx, test, self._chain, *padded)
        return sorted(found, key=lambda step: step.seq)

    def latest(self, tx: Tx, state: str, limit: int) -> list[Step]:
        """The last steps to reach a state, oldest first."""
        if self._direct:
            return steps.in_state(tx, self._chain, state, limit)
        return self._steps(tx, list(islice(reversed(self._states[state]), limit)))

    def counts(self) -> Counter[str]:
        """Steps per state, without the undos."""
        counts: Counter[str] = Counter()
        for (_, state), number in self._counts.items():
            counts[state] += number
        return +counts

    def spent(self, capability: str) -> int:
        return sum(self._counts[capability, state] for state in (State.DONE, *UNSETTLED))
