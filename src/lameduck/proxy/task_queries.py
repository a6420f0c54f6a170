"""A client's question about a task, whose answer may show how a call ended."""

from lameduck.core.mcp.answers import member
from lameduck.core.outcomes import Outcome
from lameduck.proxy.exchange import Exchange
from lameduck.proxy.tasks import is_gone, outcome_of_task
from lameduck.wire.frames import Frame


class TaskQuery(Exchange):
    async def _answered(self, answer: Frame) -> Frame:
        method, task = self.request.message["method"], str(self.params.get("taskId"))
        if "result" not in answer.message:
            if is_gone(member(answer.message, "error")):
                await self.client.tasks.ended(task, Outcome.LOST)
        elif method == "tasks/result":
            await self.client.tasks.ended(task, outcome_of_task(answer.message))
        elif method == "tasks/cancel":
            await self.client.tasks.ended(task, Outcome.CANCELLED)
        else:
            await self.client.tasks.saw(member(answer.message, "result"))
        return answer
