import lameduck
from tests.matrix.entries.base import CALL, OK, Entry


class Provider(Entry):
    """A provider that asks `life.admit` before it serves a call."""

    def start(self):
        self.life = self.enter_context(lameduck.Lifecycle(self.store))
        self.served = 0

    def received(self):
        return self.served

    def do(self, work, *actions):
        for action in actions:
            if action == CALL:
                self.life.admit(self.caller, self.capability)
                self.served += 1
            elif callable(action):
                action()
        return OK
