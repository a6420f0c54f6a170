import os

import pytest
from click.testing import CliRunner

from lameduck.cli import main

_NAMING_A_FOLDER = ("XDG_", "CLAUDE_", "CODEX_", "COPILOT_", "GEMINI_", "OPENCODE_", "LAMEDUCK_")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may find the configuration of the person who runs it."""
    for name in [name for name in os.environ if name.startswith(_NAMING_A_FOLDER)]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("LAMEDUCK_HOME", str(tmp_path / "home"))
    for folder in ("user", "project"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "user"


@pytest.fixture
def lameduck():
    def run(*words, code=0, typed=None):
        done = CliRunner().invoke(main, list(map(str, words)), input=typed, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    return run
