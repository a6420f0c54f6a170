"""What needs a person is sent once, masked, and again if it could not be delivered."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

import lameduck
from lameduck.cli import main
from tests.jobs.conftest import parked


@lameduck.tool("bank.pay")
def pay(bill, api_key=None):
    if bill == "lost":
        raise TimeoutError(f"no answer for {api_key}")


async def paying(run, bill):
    await run.step(bill, pay, bill, api_key="hunter2-hunter2")


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def test_an_unknown_write_is_sent_once_by_all_processes(stored):
    with pytest.raises(TimeoutError):
        stored.job(paying)("june", "lost")
    stored.resume()
    with lameduck.Guard(stored.guard._access.store, clock=stored.clock) as other:
        other.on_alert(stored.alerts.append)
        other.resume()
    [alert] = stored.alerts
    assert (alert.kind, alert.run, alert.capability) == ("unknown_write", "june", "bank.pay")
    assert "lameduck resolve june lost" in alert.message
    assert "hunter2" not in repr(alert) + repr(stored.operator.run("june"))


@pytest.mark.parametrize(
    ("fault", "kind"), [("revoke", "denial"), ("change_schema", "changed_contract")]
)
def test_a_loss_is_one_alert_for_all_its_runs_and_a_new_one_if_it_returns(
    drill, agent, fault, kind
):
    job = agent.job(paying)
    for times in (1, 2):
        getattr(drill, fault)("bank.pay")
        for run in "ab":
            parked(job, f"{run}{times}", "rent")
        agent.states(after="5m")
        assert [alert.kind for alert in agent.alerts] == [kind] * times
        drill.restore()
        agent.resume()


def test_a_deadline_is_sent_when_it_is_near(drill, agent):
    drill.retire("bank.pay", after="10d", successor="bank.pay2")
    agent.resume()
    assert agent.alerts == []
    agent.states(after="4d")
    agent.states(after="1d")
    [alert] = agent.alerts
    assert alert.kind == "deadline" and "bank.pay2" in alert.message


def test_a_plain_run_alerts_too_and_only_its_own_caller(drill):
    mine, theirs = [], []
    drill.guard.on_alert(mine.append)
    other = drill.new_guard(caller="other")
    other.on_alert(theirs.append)
    with pytest.raises(TimeoutError), drill.guard.run("june") as run:
        run.step("rent", pay, "lost")
    other.resume()
    assert (len(mine), theirs) == (1, [])


def test_a_failed_delivery_stops_nothing_and_is_tried_again(drill):
    tries = []

    @drill.guard.on_alert
    async def page(alert):
        tries.append(alert.id)
        if len(tries) < 3:
            raise ConnectionError

    drill.revoke("bank.pay")
    with pytest.raises(lameduck.Parked), drill.guard.run("june") as run:
        run.step("rent", pay, "rent")
    for pause, expected in (("0s", 2), ("1s", 2), ("30s", 3), ("1h", 3)):
        drill.clock.advance(pause)
        drill.guard.resume()
        assert tries == tries[:1] * expected


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(500 if len(self.server.got) == 1 else 200)
        self.end_headers()

    def log_message(self, *_): ...


def test_apprise_addresses_in_the_settings_get_alerts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = tmp_path / "lameduck.toml"
    settings.write_text('store = "store.db"\nalerts = ["${HOOK}"]')
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.got = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HOOK", f"json://127.0.0.1:{server.server_port}/hook-secret")
        with lameduck.Guard() as guard:
            with pytest.raises(TimeoutError), guard.run("june") as run:
                run.step("rent", pay, "lost")
            assert cli("status", "--alert").exit_code == 1
            guard.resume()
        server.shutdown()
    assert [sent["title"] for sent in server.got] == ["Lameduck: unknown write"] * 2
    assert b"hook-secret" not in (tmp_path / "store.db").read_bytes()
    settings.write_text('alerts = "slak://secret"')
    with pytest.raises(ValueError, match="Address 1 of alerts") as refusal:
        lameduck.Guard()
    assert "secret" not in str(refusal.value)


def test_status_check_says_whether_a_person_is_needed_and_resolve_settles_many(drill):
    def batch():
        with drill.guard.run("june") as run:
            run.map("bill", pay, ["lost"] * 4)

    drill.operator.revoke("bank.old", new=True)
    assert cli("status", "--check").exit_code == 0
    parked(batch)
    checked = cli("status", "--check", "--json")
    assert (checked.exit_code, len(json.loads(checked.stdout)["alerts"])) == (1, 4)
    assert cli("resolve", "june", "bill/0", "bill/9", "--happened").exit_code == 2
    assert cli("resolve", "june", "--happened").exit_code == 2
    assert drill.operator.run("june").counts == {"unknown": 4}
    assert "2 steps" in cli("resolve", "june", "bill/0", "bill/2", "--did-not-happen").stdout
    assert "2 steps" in cli("resolve", "june", "--all", "--happened").stdout
    assert drill.operator.run("june").counts == {"done": 2, "not_done": 2}
    assert cli("status", "--check").exit_code == 0


def test_show_gives_a_failed_runs_error(drill):
    with pytest.raises(KeyError), drill.guard.run("june"):
        raise KeyError("iban")
    assert "Error:      KeyError: 'iban'" in cli("show", "june").stdout
