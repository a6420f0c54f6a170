"""An authority, a receiver and an agent, each a process of its own."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest

LAMEDUCK = [sys.executable, "-c", "from lameduck.cli import main; main()"]
AGENT = """
import json, sys, lameduck
records = []

@lameduck.tool("crm", undo=records.remove)
def create(name):
    records.append(name)
    return name

code = None
try:
    with lameduck.Guard(caller=sys.argv[1]).run(sys.argv[1], {"crm": 4}, per_step="1m") as run:
        with run.together({"crm": 2}):
            run.step("a", create, "a")
            print("halfway", flush=True)
            input()
            run.step("b", create, "b")
        with run.together({"crm": 2}):
            run.step("c", create, "c")
            run.step("d", create, "d")
except lameduck.Parked as parked:
    code = parked.code
print(json.dumps([code, records]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    printed = subprocess.check_output([*LAMEDUCK, "notice", "keygen", "security"], cwd=folder)
    (folder / "lameduck.toml").write_bytes(b'store = "store.db"\n' + printed)
    serve = [*LAMEDUCK, "serve", "--listen", "0"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield folder, next(line for line in server.stdout if "/notices" in line).split()[-1]
        finally:
            server.terminate()


def send(site, *arguments, audience="agents"):
    options = ["--key", "security.key", "--audience", audience, "--to", site[1]]
    command = [*LAMEDUCK, "notice", "send", *arguments, *options]
    return subprocess.run(command, cwd=site[0], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (3600, [None, ["a", "b", "c", "d"]]),
        (200, ["HANDOFF_REQUIRED", ["a", "b"]]),
        (100, ["HANDOFF_REQUIRED", []]),
    ],
    ids=["finishes the run", "finishes its group", "undoes its group"],
)
def test_a_notice_brings_a_run_to_a_safe_point_before_the_loss(site, seconds, expected):
    caller, pipes = f"agent-{seconds}", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", AGENT, caller], cwd=site[0], text=True, **pipes
    ) as agent:
        assert agent.stdout.readline() == "halfway\n"
        loss = datetime.now(UTC) + timedelta(seconds=seconds)
        sent = send(site, "revoke", "crm", "--caller", caller, "--at", loss.isoformat())
        assert sent.returncode == 0, sent.stderr
        assert json.loads(agent.communicate("\n")[0]) == expected
    assert datetime.now(UTC) < loss


def test_the_receiver_listens_on_loopback_and_answers_as_rfc_8935_says(site):
    assert site[1].startswith("http://127.0.0.1:")
    sign = [*LAMEDUCK, "notice", "sign", "revoke", "mail", "--key", "security.key"]
    notice = subprocess.check_output([*sign, "--audience", "agents"], cwd=site[0])
    with httpx.Client(trust_env=False) as client:
        answers = [client.post(site[1], content=body) for body in (notice, notice, b"x" * 70_000)]
    assert [answer.status_code for answer in answers] == [202, 202, 400]
    assert answers[2].json()["err"] == "invalid_request"


def test_the_sender_is_told_why_a_notice_was_rejected(site):
    sent = send(site, "revoke", "crm", audience="others")
    assert (sent.returncode, "invalid_audience" in sent.stderr) == (1, True)
