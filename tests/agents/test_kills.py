"""An agent is killed just before and just after each of its commits, and then resumed."""

import json
import os
import signal
import subprocess
import sys
import traceback
from itertools import count
from pathlib import Path

import lameduck
from lameduck.runs import calls
from tests.agents import frameworks
from tests.support import ROOT

SCRIPT = [[("send", {"text": "Sorry {n}"})], "Done {n}"]
MOMENTS = 9
"""Three each in a turn, in its call, and in the turn after it."""


def test_killed_at_any_moment_it_goes_on_with_the_same_conversation(model, tmp_path):
    model.scripts = Everything()
    command = [sys.executable, "-m", __name__, model.url, tmp_path]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    ends = [json.loads(line) for line in output.splitlines()]
    assert len(ends) == 3 * MOMENTS
    for prompt, moment, answer in ends:
        sent = (tmp_path / prompt).read_text().splitlines()
        assert len(sent) == 1
        assert answer.startswith("Done") and model.told(prompt) == [f"sent {text}" for text in sent]
        # Only an answer that was killed on its way to the store has to be bought again.
        assert len(model.bought(prompt)) == 2 + (moment == "before the outcome of turn"), prompt


class Everything(dict):
    def __missing__(self, prompt):
        return SCRIPT


def die_at(number, note):
    moments, begin, finish = count(), calls.begin, calls.finish

    def reach(moment):
        if next(moments) == number:
            note.write_text(moment)
            os.kill(os.getpid(), signal.SIGKILL)

    def dying_begin(session, request):
        begun = yield from begin(session, request)
        reach(f"after the intent of {request.tool}")
        return begun

    def dying_finish(call, *args):
        reach(f"before the outcome of {call.step.tool}")
        yield from finish(call, *args)
        reach(f"after the outcome of {call.step.tool}")

    calls.begin, calls.finish = dying_begin, dying_finish


def work(framework, url, log):
    def find(text):
        return f"sent {text}" if text in log.read_text().splitlines() else None

    @lameduck.tool("mail", verify=find, lands_within=0)
    def send(text: str) -> str:
        """Send an e-mail."""
        with log.open("a") as file:
            print(text, file=file)
        return f"sent {text}"

    log.touch()
    with lameduck.Guard(log.with_name("store.db")) as guard, guard.run(log.name):
        return framework(url, [send]).run(log.name)


def kill_everywhere(url, folder):
    """Each victim is a fork, which saves importing the frameworks again."""
    for name, framework in frameworks.ALL.items():
        work(framework, url, folder / f"{name}-whole")
        for number in range(MOMENTS):
            log, note = folder / f"{name}-{number}", folder / "moment"
            if (victim := os.fork()) == 0:
                try:
                    die_at(number, note)
                    work(framework, url, log)
                except BaseException:
                    traceback.print_exc()
                os._exit(1)
            assert os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]) == -signal.SIGKILL
            print(json.dumps([log.name, note.read_text(), work(framework, url, log)]), flush=True)


if __name__ == "__main__":
    kill_everywhere(sys.argv[1], Path(sys.argv[2]))
