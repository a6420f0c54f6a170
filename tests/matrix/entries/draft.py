from contextlib import contextmanager
from dataclasses import dataclass

import lameduck
from tests.matrix import services
from tests.matrix.entries.base import OK, Entry, answer_of

STATES = {"completed": "done", "open": "not_done"}


@dataclass
class Note:
    note: str


class Draft(Entry):
    """A piece of work is a draft. Its first action opens it, and its second completes it."""

    kinds = services.HttpService.kinds
    wildcard = "*"

    def start(self):
        self.service = services.HttpService(self)
        self.life = self.enter_context(lameduck.Lifecycle(self.store))

    @property
    def capability(self):
        return f"{self.tool}@1"

    @contextmanager
    def cell(self):
        with super().cell():
            self.contract = self.life.contract(self.tool, 1, Note, complete=self.submit)
            yield

    def submit(self, draft):
        return self.service.create_unguarded()

    def received(self):
        return len(self.operator.drafts(self.capability).items) + self.service.received()

    def do(self, work, *actions):
        draft = None
        for action in actions:
            if callable(action):
                action()
            elif draft is None:
                draft = self.contract.open(self.caller, {"note": work})
            else:
                self.contract.complete(self.caller, draft.id)
        return OK

    @contextmanager
    def same_call(self):
        self.draft = self.contract.open(self.caller, {"note": "twice"})

        def complete():
            try:
                self.contract.complete(self.caller, self.draft.id, key=self.tool)
            except Exception as error:
                return answer_of(error)
            return OK

        yield complete

    def state(self):
        status = self.operator.draft(self.draft.id).status
        return STATES.get(status, status)

    def forget_losses(self):
        """A provider learns none."""
