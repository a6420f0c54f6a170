"""A service that logs its effects to a file, which outlives a killed process and is the judge."""

from collections import Counter

import lameduck


class Service:
    """``faults`` maps ``"a"`` or ``"undo a"`` to an error. Any but a refusal follows the effect."""

    def __init__(self, log):
        self.log, self.faults = log, {}
        log.write_text("")
        self.write = lameduck.tool("crm", undo=self.remove)(self.make)
        self.send = lameduck.tool("mail", undo=self.remove)(self.make)
        self.read = lameduck.tool("crm", effect="read")(self.look)
        self.tools = (self.write, self.send)

    def make(self, name):
        thing = f"{name}#{len(self.lines)}"
        self._act(name, f"+{thing}")
        return thing

    def remove(self, thing):
        self._act(f"undo {thing.partition('#')[0]}", f"-{thing}")

    def look(self, name):
        return f"saw {name}"

    def _act(self, what, line):
        fault = self.faults.get(what)
        if not isinstance(fault, lameduck.NothingHappened):
            with self.log.open("a") as file:
                print(line, file=file)
        if fault:
            raise fault

    @property
    def lines(self):
        return self.log.read_text().splitlines()

    @property
    def standing(self):
        """What was made and not undone, by name. Reading it checks the whole log."""
        things = {}
        for line in self.lines:
            name = line[1:].partition("#")[0]
            if line.startswith("+"):
                assert name not in things, f"{name} was made twice: {self.lines}"
                things[name] = line[1:]
            else:
                assert things.pop(name, None) == line[1:], f"{line} undid nothing: {self.lines}"
        return things

    @property
    def made(self):
        return Counter(line[1:].partition("#")[0] for line in self.lines if line.startswith("+"))

    def settle(self, guard, run, key):
        """Resolve an unknown step as an operator would, by looking at the service."""
        thing = self.standing.get(key.removeprefix("undo/"))
        if key.startswith("undo/"):
            guard.resolve(run, key, happened=thing is None)
        else:
            guard.resolve(run, key, happened=thing is not None, result=thing)

    def check(self, handoff):
        """A handoff tells the truth about every write that it does not call unknown."""
        unknown = {step.key.removeprefix("undo/") for step in handoff.unknown}
        done = {step.key for step in handoff.done if step.tool != "look"}
        assert done == set(self.standing) - unknown, (str(handoff), self.lines)
        assert not handoff.in_flight
