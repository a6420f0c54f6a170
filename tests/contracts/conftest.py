import json

import pytest
from click.testing import CliRunner

from lameduck.cli import main
from tests.contracts.server import State


@pytest.fixture
def state(tmp_path):
    return State(tmp_path / "state.json")


@pytest.fixture
def lameduck(tmp_path, monkeypatch):
    """Runs a command in an empty folder. The result's `report` is its output as JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        result.report = json.loads(result.stdout) if "--json" in words else None
        return result

    return run
