"""The gate alone, for an application that keeps its drafts in tables of its own."""

import logging

from lameduck.core import checks
from lameduck.core.drafts.states import Act
from lameduck.drafts import gate_alone
from lameduck.drafts.provider import Provider
from lameduck.effects import blocking
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.errors import StoreError

_ANYONE = "anonymous"


class ContractGate:
    """Put each piece of work, with its commit, inside ``with`` or ``async with`` one of these.

    Entering raises `Refused` if the work may not go on. It is counted if it ends without an error.
    Name the ``owner`` for an operator's quotas and revocations to tell callers apart.
    """

    def __init__(self, provider: Provider, name: str) -> None:
        self._provider = provider
        self.name = name

    def opening(self, owner: str = _ANYONE, *, lease: str | None = None) -> "Passage":
        """Creating a draft, until the cutoff."""
        return Passage(self, Act.OPEN, owner, lease)

    def resuming(self, owner: str = _ANYONE, *, lease: str | None = None) -> "Passage":
        """Carrying a draft on, until the deadline."""
        return Passage(self, Act.RESUME, owner, lease)

    def completing(self, owner: str = _ANYONE, *, lease: str | None = None) -> "Passage":
        """Completing a draft, until the deadline."""
        return Passage(self, Act.COMPLETE, owner, lease)


class Passage:
    def __init__(self, gate: ContractGate, act: Act, owner: str, lease: str | None) -> None:
        self._caller, self._holder = (checks.name(owner, "owner"), lease), ""
        self._about, self._store = (gate._provider, gate.name, act), gate._provider._store

    def _enter(self) -> Flow[None]:
        self._holder = self._store.new_owner()
        yield from gate_alone.enter(*self._about, self._holder, *self._caller)

    def _leave(self, error: object) -> Flow[None]:
        try:
            yield from gate_alone.leave(*self._about, self._holder, worked=error is None)
        except StoreError:
            # The application's own work is committed, and must not seem to have failed.
            logging.getLogger("lameduck").warning("A request was not counted", exc_info=True)
        finally:
            self._store.drop_owner(self._holder)

    def __enter__(self) -> None:
        try:
            blocking.drive(self._enter())
        except BaseException:
            self._store.drop_owner(self._holder)
            raise

    def __exit__(self, error: object, *_: object) -> None:
        blocking.drive(self._leave(error))

    async def __aenter__(self) -> None:
        try:
            await async_driver()(self._enter())
        except BaseException:
            self._store.drop_owner(self._holder)
            raise

    async def __aexit__(self, error: object, *_: object) -> None:
        await async_driver()(self._leave(error))
