"""Programs that follow the docs pass pyright, as they pass mypy in the lint. They are never run."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, node_tool

SAMPLES = Path(__file__).with_name("samples")


def test_the_samples_pass_pyright():
    pyright = node_tool("pyright@1.1.407") / "pyright"
    command = [pyright, "--warnings", "--pythonpath", sys.executable, "--project", SAMPLES]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
