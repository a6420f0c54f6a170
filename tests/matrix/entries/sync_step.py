import lameduck
from tests.matrix.entries.base import CALL, NEED, OK, Entry
from tests.matrix.services import HttpService


class SyncStep(Entry):
    kinds = HttpService.kinds

    def start(self):
        self.service = HttpService(self)
        once = lameduck.Policy(retries=False)  # So that each answer is seen by itself.
        self.guard = self.enter_context(lameduck.Guard(self.store, caller=self.caller, policy=once))

    def declare(self):
        return lameduck.tool(self.capability)(self.service.create_unguarded)

    def do(self, work, *actions):
        with self.guard.run(work) as run:
            for number, action in enumerate(actions):
                if action == CALL:
                    run.step(f"step-{number}", self.declare())
                elif action == NEED:
                    run.need({self.capability: 1})
                else:
                    action()
        return OK
