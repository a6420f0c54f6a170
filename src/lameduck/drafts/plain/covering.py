"""What a mount asks about its application's own routes or tools, with no transport."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from lameduck.capabilities import providing
from lameduck.capabilities.access import View
from lameduck.core.drafts import announcing
from lameduck.core.drafts.callers import ANONYMOUS
from lameduck.core.evidence import Evidence
from lameduck.core.standing import EVERY
from lameduck.core.times import micros
from lameduck.drafts.plain import admitting, watch
from lameduck.drafts.plain.admitting import Ruling
from lameduck.drafts.provider import Provider
from lameduck.effects.awaiting import drive
from lameduck.effects.flow import Flow
from lameduck.errors import StoreError
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job

LONGEST_WAIT = 2.0
"""Seconds for which a call waits for the store, before it goes by what was last known."""

T = TypeVar("T")

_log = logging.getLogger("lameduck")
_running: set[asyncio.Task[Any]] = set()


class Coverage:
    def __init__(self, life: Provider, names: Callable[[], Iterable[str]]) -> None:
        self._life, self.watch = life, life._watch
        self.watch.listers.append(names)
        self.watch.names()
        self.watch.refresh()

    async def view(self) -> View:
        """What is imposed on anyone, as far as the store has been able to say."""
        if look := self.watch.pending():
            await asyncio.wait([asyncio.wrap_future(look)], timeout=watch.SLOW)
        return self.watch.view

    def catch_up(self) -> None:
        """`view`, for code that is not async."""
        if look := self.watch.pending():
            concurrent.futures.wait([look], watch.SLOW)

    def known(self, name: str, caller: str | None = None) -> list[Evidence]:
        return [one for one in self.watch.view.of(name).evidence if one.caller in (EVERY, caller)]

    def notice(self, name: str, caller: str | None = None) -> str | None:
        return announcing.notice(self.known(name, caller), self._now())

    def _now(self) -> int:
        clock = self._life._clock
        return micros(clock(), "the time from clock=") if clock else time.time_ns() // 1000

    async def admit(self, name: str, owner: Awaitable[str | None], lease: object) -> Ruling:
        """For a name that has a standing. A store that is down stops no call."""
        caller = await _caller(owner)
        asking = self._ask(caller, name, lease)
        ruling = None if self.watch.down else await if_answered(drive(asking))
        return replace(ruling or self._by_what_is_known(name, caller), by_mount=True)

    def _ask(self, caller: str, name: str, lease: object) -> Flow[Ruling]:
        def rule(tx: Tx) -> Ruling:
            return admitting.rule(tx, self._life._now(tx), caller, name, lease)

        ruling: Ruling = yield Job(self._life._store, Mode.WRITE, rule, (), brief=True)
        return ruling

    def _by_what_is_known(self, name: str, caller: str) -> Ruling:
        """Deadlines, brownouts and revocations hold. Quotas and cutoffs need the store."""
        known = [one for one in self.known(name, caller) if not one.standing.rationed]
        now, ending = self._now(), announcing.first_to_end(known)
        announced = self.watch.announced.get(ending.capability) if ending else None
        refusal = providing.refusal_by(name, known, now)
        return admitting.ruling_of(name, known, announced, refusal, now)


async def if_answered(asking: Coroutine[Any, Any, T]) -> T | None:
    """None if the store fails or is slow. What was asked of it is not cut short."""

    async def ask() -> T | None:
        try:
            return await asking
        except StoreError as error:
            _log.warning("A request went by the last known standings. %s", error)
            return None

    task = asyncio.create_task(ask())
    _running.add(task)
    task.add_done_callback(_running.discard)
    await asyncio.wait([task], timeout=LONGEST_WAIT)
    return task.result() if task.done() else None


async def _caller(owner: Awaitable[str | None]) -> str:
    """A route that worked before it had a standing is not broken by the function for its owner."""
    try:
        found = await owner
    except Exception as error:
        _log.warning("owner= raised %s, so the caller is anonymous.", type(error).__name__)
        return ANONYMOUS
    return found if found and found != EVERY else ANONYMOUS
