"""Work that goes on beside the caller, and is waited for at the end."""

import asyncio
import logging
import types
from collections.abc import Awaitable, Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

from lameduck.errors import StoreError

T = TypeVar("T")


class Background(set[asyncio.Task[Any]]):
    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work now, and make a task of it only if it has to wait, which most calls do not.

        Until it first waits it is in no task, so it must not use `asyncio.timeout` before then.
        """
        with suppress(StopIteration):
            self.spawn(_rest(work, work.send(None)))

    async def surely(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that runs to its end even if the caller is cancelled."""
        return await asyncio.shield(self.spawn(work))

    async def finish(self) -> None:
        while self:
            await asyncio.wait(self)

    async def cancel(self) -> None:
        for task in self:
            task.cancel()
        await self.finish()


async def logged(work: Awaitable[None]) -> None:
    """Bookkeeping that fails stops nothing. The next write meets the same fault, and stops."""
    try:
        await work
    except Exception as error:
        report(error)


def report(error: Exception) -> None:
    traceback = None if isinstance(error, StoreError) else error
    logging.getLogger("lameduck.proxy").error("%s", error, exc_info=traceback)


async def _rest(work: Coroutine[Any, Any, None], awaited: object) -> None:
    @types.coroutine
    def steps(awaited: object) -> Generator[object, None, None]:
        with suppress(StopIteration):
            while True:
                try:
                    yield awaited
                except BaseException as error:
                    awaited = work.throw(error)
                else:
                    awaited = work.send(None)

    await steps(awaited)
