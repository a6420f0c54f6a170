"""Finding out that an unknown header or cookie is a request's id, and names nobody.

A tenant's value comes again, and from then on it always counts. So does a new value, unless the
latest ones under its name never came again. A client greets or lists before it calls, so that
can take a tenant's first request for another's, but not its calls.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from lameduck.core.times import DAY, SECOND
from lameduck.effects.flow import Flow, transact
from lameduck.errors import StoreError
from lameduck.runs.proxied.caller_names import digest
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Store

Pair = tuple[str, str]
RequestKind = Literal["greeting", "call", "stream", "other"]

_ENOUGH = 64
"""The score at which a name's new values stop counting."""
_MOST = 4 * _ENOUGH
_CAME_AGAIN = -2 * _ENOUGH
_LONG = 16
_SIDE_BY_SIDE = SECOND // 2
"""Requests that are sent together share a cookie, though each answer changes it."""
_SLOT_DIGITS = 3
"""Values that came once share 4,096 rows, so the store does not grow with the requests."""
_KEPT = 90 * DAY
_REMEMBERED = 10_000


class RequestIds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._came_again: dict[str, None] = {}

    def among(self, kin: str, sent: Collection[Pair], kind: RequestKind) -> Flow[set[Pair]]:
        """Those that are ids. ``kin`` names the token that they came with."""
        unsure = [pair for pair in sent if digest(kin, *pair) not in self._came_again]

        def judge(tx: Tx) -> set[Pair]:
            tx.lock("request ids")
            aliases.forget_lapsed(tx, tx.now())
            return {pair for pair in unsure if self._is_id(tx, kin, pair, kind)}

        if unsure:
            with suppress(StoreError):  # Then each counts.
                return (yield from transact(self._store, Mode.WRITE, judge))
        return set()

    def _is_id(self, tx: Tx, kin: str, pair: Pair, kind: RequestKind) -> bool:
        now, mark, scored = tx.now(), digest(kin, *pair), f"score {digest(kin, pair[0])}"
        slot, score = f"once {mark[:_SLOT_DIGITS]}", int(aliases.get(tx, scored) or 0)
        seen, as_id_in, at = (aliases.get(tx, slot) or "- - 0").split()
        if seen == mark and as_id_in == kind != "greeting" and now < int(at) + _SIDE_BY_SIDE:
            return True
        is_new = seen != mark and not aliases.get(tx, f"again {mark}")
        is_id = is_new and score >= _ENOUGH
        if kind == "stream":  # It is opened beside another request, so it shows nothing.
            return is_id
        if is_new:
            aliases.put(tx, slot, f"{mark} {kind if is_id else '-'} {now}", now + _KEPT)
            score += _score_of_new(pair[1], kind)
        else:
            aliases.put(tx, f"again {mark}", "noted", now + _KEPT)
            self._remember(mark)
            score += _CAME_AGAIN
        aliases.put(tx, scored, str(min(max(score, 0), _MOST)), now + _KEPT)
        return is_id

    def _remember(self, mark: str) -> None:
        self._came_again[mark] = None
        if len(self._came_again) > _REMEMBERED:
            del self._came_again[next(iter(self._came_again))]


def _score_of_new(value: str, kind: RequestKind) -> int:
    """Who greets or lists comes back. A script may make one call for each of its tenants."""
    if kind != "call":
        return _ENOUGH
    return _ENOUGH // 8 if len(value) >= _LONG else 1
