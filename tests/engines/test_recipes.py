import asyncio
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lameduck import Operator
from tests.engines import scripted
from tests.support import ROOT

FRAMEWORKS = ["pydantic_ai", "openai_agents", "langchain"]


@pytest.fixture(autouse=True)
def _environment(monkeypatch, tmp_path):
    monkeypatch.setenv("LAMEDUCK_STORE", str(tmp_path / "store.db"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


def was_told(answers):
    first, *refusals, last = answers
    assert f"contact {scripted.ADA}" in first
    assert len(refusals) == 2
    for refusal in refusals:
        assert "TOOL_RETIRED" in refusal and "create_contact is retired" in refusal
        assert "create_person instead" in refusal
    assert f"person {scripted.BOB}" in last


def recipe(framework, script):
    module = importlib.import_module(f"examples.recipes.with_{framework}")
    return module, getattr(scripted, framework)(script)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_model_moves_to_an_mcp_tools_successor(framework):
    script = scripted.Script("crm/")
    module, model = recipe(framework, script)
    server = (sys.executable, str(Path(__file__).with_name("crm_server.py")))
    assert asyncio.run(module.over_mcp(model, "Add Ada and Bob.", *server)) == "done"
    was_told(script.answers)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_model_moves_to_a_functions_successor(framework):
    script = scripted.Script()
    module, model = recipe(framework, script)
    assert asyncio.run(module.with_functions(model, "Add Ada and Bob.", "onboard")) == "done"
    was_told(script.answers)
    assert Operator().run("onboard").state == "finished"


def test_dbos_moves_to_the_successor_and_recovers_without_repeating_it(tmp_path):
    command = [sys.executable, "-m", "tests.engines.scripted", tmp_path]
    killed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert (killed.returncode, killed.stdout) == (9, "effect\n")
    said, *answers = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert said == "done"
    was_told(answers)
