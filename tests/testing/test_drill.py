import asyncio
import os
import subprocess
import sys
from datetime import timedelta

import pytest

import lameduck
from lameduck.testing import Drill

NAMES = ("a", "b", "c", "d")


class Crm:
    """An agent and its fake service, in sync or async form."""

    def __init__(self, asynchronous):
        self.contacts = []
        self.asynchronous = asynchronous

        def create(name):
            self.contacts.append(name)
            return name

        async def create_later(name):
            await asyncio.sleep(0)
            return create(name)

        function = create_later if asynchronous else create
        self.create = lameduck.tool("crm/write", undo=self.contacts.remove)(function)

    def work(self, guard):
        async def later():
            async with entry as run:
                return [await run.step(name, self.create, name) for name in NAMES]

        entry = guard.run("job", needs={"crm/write": len(NAMES)})
        if self.asynchronous:
            return asyncio.run(later())
        with entry as run:
            return [run.step(name, self.create, name) for name in NAMES]

    def parks(self, guard):
        with pytest.raises(lameduck.Parked) as parked:
            self.work(guard)
        return parked.value


@pytest.fixture(params=["sync", "async"])
def crm(request):
    return Crm(request.param == "async")


@pytest.fixture
def drill():
    with Drill() as drill:
        yield drill
        assert drill.operator.verify().problems == []


def outcomes(drill):
    return [call.outcome for call in drill.calls]


FAULTS = {
    "revoke": (Drill.revoke, "DENIED", "DENIED"),
    "retire": (Drill.retire, "TOOL_WITHDRAWN", "TOOL_RETIRED"),
    "schema": (Drill.change_schema, "CONTRACT_CHANGED", "CONTRACT_CHANGED"),
    "quota": (lambda *args, **how: Drill.cut_quota(*args, 0, **how), *["QUOTA_EXHAUSTED"] * 2),
}


@pytest.mark.parametrize("announced", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_strikes_at_its_call_and_the_run_resumes_after_it(drill, crm, fault, announced):
    strike, *codes = FAULTS[fault]
    strike(drill, "crm/*", at_call=3, announced=announced)
    assert crm.parks(drill.guard).code == codes[announced]
    assert outcomes(drill) == ["done", "done"] + ["refused"] * (not announced)
    assert crm.contacts == ["a", "b"]
    drill.restore("crm/*")
    assert crm.work(drill.new_guard()) == crm.contacts == list(NAMES)
    assert [call.arguments for call in drill.effects] == [{"name": name} for name in NAMES]


def test_an_announced_sunset_stops_only_work_that_does_not_fit(drill, crm):
    drill.retire("crm/write", after="70s", successor="crm/v2")
    parked = crm.parks(drill.guard)
    assert (parked.code, parked.successor, drill.calls) == ("HANDOFF_REQUIRED", "crm/v2", [])
    drill.restore()
    drill.retire("crm/write", after="1h")
    assert crm.work(drill.guard) == list(NAMES)


def test_a_probe_sees_a_silent_fault_before_a_call_does(drill, crm):
    drill.guard.watch("crm/write", drill.probe("crm/write"))
    drill.revoke("crm/write", at_call=2)
    assert crm.parks(drill.guard).code == "DENIED"
    assert outcomes(drill) == ["done"]
    drill.restore(announced=False)
    assert crm.work(drill.guard) == list(NAMES)


@pytest.mark.parametrize("announced", [False, True])
def test_a_short_limit_is_waited_out_on_the_manual_clock(drill, crm, announced):
    began = drill.clock()
    drill.cut_quota("crm/write", 2, per="1m", announced=announced)
    assert crm.work(drill.guard) == crm.contacts == list(NAMES)
    assert timedelta(minutes=1) < drill.clock() - began < timedelta(minutes=2)
    assert ("refused" in outcomes(drill)) is not announced


@pytest.mark.parametrize("happened", [True, False])
def test_a_lost_answer_is_unknown_until_it_is_resolved(drill, crm, happened):
    drill.lose_answer("crm/write", at_call=2, happened=happened)
    with pytest.raises(TimeoutError):
        crm.work(drill.guard)
    assert outcomes(drill) == ["done", "answer_lost" if happened else "call_lost"]
    assert crm.parks(drill.guard).code == "OUTCOME_UNKNOWN"
    drill.operator.resolve("job", "b", happened=happened, result="b" if happened else None)
    crm.work(drill.guard)
    assert [call.key for call in drill.effects] == crm.contacts == list(NAMES)


def test_undos_reads_and_errors_are_logged(drill):
    crm = Crm(asynchronous=False)
    look = lameduck.tool("crm/read", effect="read")(lambda key: {"a": 1}[key])
    with pytest.raises(KeyError), drill.guard.run("job") as run, run.together():
        run.step("look", look, "a")
        run.step("a", crm.create, "a")
        run.step("miss", look, "b")
    assert outcomes(drill) == ["done", "done", "raised", "done"]
    assert ([call.key for call in drill.effects], crm.contacts) == (["a", "undo/a"], [])


def test_a_drill_leaves_no_file_and_no_variable_behind():
    before = dict(os.environ)
    with Drill() as drill:
        Crm(asynchronous=False).work(drill.guard)
        assert (drill.store.parent / "signing.key").exists()
        assert os.environ["LAMEDUCK_STORE"] == str(drill.store)
    assert not drill.store.parent.exists()
    assert dict(os.environ) == before


def test_a_wrong_script_is_refused(drill):
    with pytest.raises(ValueError, match="at_call"):
        drill.revoke("crm/write", at_call=0)
    with pytest.raises(ValueError, match="per"):
        drill.cut_quota("crm/write", 1, per="often")
    with pytest.raises(TypeError, match="capability"):
        drill.revoke(Crm(asynchronous=False).create)


def test_the_pytest_fixture_works_in_a_users_project(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["lameduck.testing.fixtures"]')
    (tmp_path / "test_it.py").write_text("def test_it(drill):\n    assert drill.store.exists()")
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed" in done.stdout
