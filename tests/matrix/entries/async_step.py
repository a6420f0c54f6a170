import asyncio

import lameduck
from tests.matrix.entries.base import CALL, NEED, OK
from tests.matrix.entries.sync_step import SyncStep


class AsyncStep(SyncStep):
    def declare(self):
        @lameduck.tool(self.capability)
        async def create():
            return await asyncio.to_thread(self.service.create_unguarded)

        return create

    def do(self, work, *actions):
        return asyncio.run(self._do(work, actions))

    async def _do(self, work, actions):
        async with self.guard.run(work) as run:
            for number, action in enumerate(actions):
                if action == CALL:
                    await run.step(f"step-{number}", self.declare())
                elif action == NEED:
                    await run.need({self.capability: 1})
                else:
                    await asyncio.to_thread(action)
        return OK
