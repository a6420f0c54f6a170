"""Work that goes on beside the caller, and is waited for at the end."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Background(set[asyncio.Task[Any]]):
    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task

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
