"""A store with some history in it, and the command line pointed at it."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

from click.testing import CliRunner

import lameduck
from lameduck.cli import main
from lameduck.store.database import Mode
from lameduck.store.store import Store

LAMEDUCK = [sys.executable, "-m", "lameduck"]
DYING = """
import os, sys, lameduck
write = lameduck.tool("crm.write")(lambda name: os._exit(9) if name == "bob" else name)
with lameduck.Guard(sys.argv[1]).run(sys.argv[2], needs={"crm.write": 3}) as run:
    run.step("ada", write, "ada")
    run.step("bob", write, "bob")
"""


@lameduck.tool("crm.write", undo=lambda contact: None)
def create(name, **more):
    if name == "timeout":
        raise TimeoutError
    return {"id": name, **more}


def spawn(*arguments, env=(), **options):
    return subprocess.run(
        [*LAMEDUCK, *arguments],
        env=os.environ | dict(env),
        capture_output=True,
        encoding="utf-8",
        **options,
    )


class Shell(ExitStack):
    def __init__(self, store):
        super().__init__()
        self.store = store

    def __call__(self, *arguments, code=0):
        env = {"LAMEDUCK_STORE": self.store}
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def error(self, *arguments, code=2):
        result = self(*arguments, code=code)
        assert not result.stdout
        return result.stderr.splitlines()[-1]

    def guard(self, **options):
        return self.enter_context(lameduck.Guard(self.store, **options))

    def sql(self, statement, *values):
        with closing(Store(self.store)) as store:
            if statement.startswith("SELECT"):
                return store.transact(Mode.READ, lambda tx: tx.all(statement, *values))
            return store.transact(Mode.WRITE, lambda tx: tx.do(statement, *values))

    def states(self, *options):
        return {run["id"]: run["state"] for run in self.json("runs", *options)["runs"]}

    def finish(self, run_id, names=("ada", "bob"), guard=None, **more):
        with (guard or self.guard()).run(run_id, needs={"crm.write": len(names)}) as run:
            return [run.step(name, create, name, **more) for name in names]

    def park(self, run_id):
        """With one step done, on a quota that is too small for the rest."""
        guard = self.guard()
        guard.limit("llm", 1, per="1h")
        with suppress(lameduck.Parked), guard.run(run_id, needs={"crm.write": 2}) as run:
            run.step("ada", create, "ada")
            run.need({"llm": 5})

    def lose_an_answer(self, run_id):
        with suppress(TimeoutError):
            self.finish(run_id, ["ada", "timeout"])

    def kill(self, run_id):
        assert subprocess.run([sys.executable, "-c", DYING, self.store, run_id]).returncode == 9
