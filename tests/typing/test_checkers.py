"""Programs that follow the docs pass both type checkers. The samples are checked, never run."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, node_tool

SAMPLES = Path(__file__).with_name("samples")


def check(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_samples_pass_strict_mypy():
    files = sorted(SAMPLES.glob("*.py"))
    # Any option that the lint does not use would cost this run the lint's cache.
    check(sys.executable, "-m", "mypy", "--strict", *files)


def test_the_samples_pass_pyright():
    pyright = node_tool("pyright@1.1.407") / "pyright"
    check(pyright, "--warnings", "--pythonpath", sys.executable, "--project", SAMPLES)
