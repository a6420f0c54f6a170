"""What the tables ask of an entry point."""

import shlex
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from click.testing import CliRunner

import lameduck
from lameduck.cli import main

OK = "ok"
CALL = "call"
"""An action: one write to the cell's capability."""
NEED = "need"
"""An action: the work says that it will make one such write."""


class Try(NamedTuple):
    answer: str
    """`OK`, a refusal's code, or some words for any other error."""
    arrived: int
    """How many calls reached the service."""
    state: str


def answer_of(error):
    return str(error.code) if isinstance(error, lameduck.Refused) else f"raised {error!r:.200}"


class Entry(ExitStack):
    """One way for a call to come before Lameduck, with a store and a service of its own."""

    fixtures = ()
    """Those that `start` takes."""
    kinds = ()
    """The kinds of answer that it can meet. Empty if it records no outcomes."""
    caller = "ada"
    wildcard = "shop/*"

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.store = str(folder / "store.db")
        self.operator = self.enter_context(lameduck.Operator(self.store, create=True))
        self.cells = 0

    def start(self):
        """Start what all cells share, and set `service`."""
        raise NotImplementedError

    def do(self, work, *actions):
        """Do `actions` as one piece of work, and return `OK` or raise as the last call did.

        An action is `CALL`, `NEED`, or a function to call in between. The same `work` again is
        the same work again. An entry point whose refusals are values returns their code.
        """
        raise NotImplementedError

    @property
    def tool(self):
        return f"create{self.cells}"

    @property
    def capability(self):
        return f"shop/{self.tool}"

    @contextmanager
    def cell(self):
        self.cells += 1
        with ExitStack() as self.this_cell:
            yield

    def command(self, line):
        names = {"NAME": self.capability, "ME": self.caller, "WILDCARD": self.wildcard}
        words = [names.get(word, word) for word in shlex.split(line)]
        result = CliRunner().invoke(main, [*words, "--store", self.store], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    def attempt(self, work, *actions):
        try:
            return self.do(work, *actions)
        except AssertionError:
            raise
        except Exception as error:
            return answer_of(error)

    def received(self):
        return self.service.received()

    def answering(self, kind):
        return self.service.answering(kind)

    def state(self):
        """That of the latest step of the cell's tool."""
        steps = [
            step
            for run in self.operator.runs(limit=3).items
            for step in self.operator.steps(run.id).items
            if step.capability.endswith(f"/{self.tool}")
        ]
        return max(steps, key=lambda step: step.started).state if steps else "not recorded"

    def observe(self, call):
        before = self.received()
        answer = call()
        return Try(answer, self.received() - before, self.state())

    def twice(self, kind):
        """Meet this kind of answer. Then, with the service mended, make the same call again."""
        with self.same_call() as call:
            with self.answering(kind):
                first = self.observe(call)
            self.forget_losses()
            return first, self.observe(call)

    @contextmanager
    def same_call(self):
        yield lambda: self.attempt(f"{self.tool}-twice", CALL)

    def forget_losses(self):
        self.operator.restore(self.capability)
