"""What a caller's clients have shown of giving up on calls, for other replicas and later starts."""

import time
from typing import NamedTuple

from lameduck.core.times import DAY, SECOND
from lameduck.effects.flow import Flow, transact
from lameduck.runs.proxied.caller_names import digest
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Store

_HABIT_KEPT = 7 * DAY
_CANCELLATION_KEPT = DAY


class ClientSigns(NamedTuple):
    store: Store
    kin: str = ""
    """A name for all the callers whose clients these may be."""
    agent: str = ""
    """The client's `User-Agent`. One program's habit says nothing of another's."""

    def greet(self, habit: int) -> Flow[None]:
        """The highest `Habit` counts, until no client has shown it for a week."""

        def write(tx: Tx) -> None:
            tx.lock(alias := self._of_habit())
            aliases.forget_lapsed(tx, now := tx.now())
            if habit >= int(aliases.get(tx, alias) or 0):
                aliases.put(tx, alias, str(int(habit)), now + _HABIT_KEPT)

        return transact(self.store, Mode.WRITE, write)

    def cancel(self, session: str, request_id: object) -> Flow[None]:
        def write(tx: Tx) -> None:
            aliases.forget_lapsed(tx, now := tx.now())
            aliases.put(tx, self._of_call(session, request_id), str(now), now + _CANCELLATION_KEPT)

        return transact(self.store, Mode.WRITE, write)

    def recall(self, session: str, request_id: object, came: float) -> Flow[tuple[int, bool]]:
        """The clients' habit, and whether a call with this id was cancelled since it ``came``."""

        def read(tx: Tx) -> tuple[int, bool]:
            cancelled = int(aliases.get(tx, self._of_call(session, request_id)) or 0)
            habit = int(aliases.get(tx, self._of_habit()) or 0)
            return habit, cancelled >= tx.now() - (time.monotonic() - came) * SECOND

        return transact(self.store, Mode.READ, read)

    def _of_habit(self) -> str:
        return f"habit {digest(self.kin, self.agent)[:32]}"

    def _of_call(self, session: str, request_id: object) -> str:
        return f"cancelled {digest(self.kin, session, ascii(request_id))[:32]}"
