"""Sets up ``.venv`` and runs something in it. It needs nothing but Python 3.11 or newer.

python dev.py demo                  install Lameduck alone, and run its demo
python dev.py test [PYTEST ARGS]    install all that the tests need, and run them
python dev.py lint                  ruff, mypy and the layers' imports
python dev.py floors                try the lowest declared versions, in a second environment
python dev.py bench [NAME]          the benchmarks, with the peers
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / "python"


def run(*command):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
    # The tests start hundreds of processes, and each would compile Lameduck anew.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    if code := subprocess.call(command, cwd=ROOT, env=env):
        sys.exit(code)


def install(*groups):
    if not (BIN.parent / "pyvenv.cfg").exists():
        print("Setting up .venv ...", flush=True)
        venv.create(BIN.parent, with_pip=True)
    if not any(BIN.glob("uv*")):
        run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    project = ".[postgres,temporal,web]" if groups else "."
    wanted = ["--editable", project, *(f"--group={group}" for group in groups)]
    run(BIN / "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", PYTHON, *wanted)


def try_floors():
    if not any(BIN.glob("uv*")):
        install()
    folder = ROOT / ".cache" / "floors"
    python = folder / BIN.name / "python"
    run(BIN / "uv", "venv", "--quiet", "--clear", "--python", PYTHON, folder)
    wanted = ["--requirements=pyproject.toml", "--all-extras", "--editable", "."]
    lowest = "--resolution=lowest-direct"
    run(BIN / "uv", "pip", "install", "--quiet", "--python", python, lowest, *wanted)
    run(python, "-m", "tests.floors")


def main(task="", *more):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Lameduck needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if task == "demo":
        install()
        run(PYTHON, "-m", "lameduck", "demo", *more)
    elif task == "test":
        install("test", "frameworks")
        # A test spends much of its time waiting for a disk, a server or another process.
        workers = min(2 * (os.cpu_count() or 1), 8)
        spread = [f"--numprocesses={workers}", "--dist=loadfile", "--no-loadscope-reorder"]
        run(PYTHON, "-m", "pytest", *spread, *more)
    elif task == "lint":
        install("lint", "test", "frameworks")
        run(BIN / "ruff", "check")
        run(BIN / "ruff", "format", "--check")
        run(BIN / "mypy")
        run(BIN / "lint-imports")
    elif task == "floors":
        try_floors()
    elif task == "bench":
        install("bench", "test", "frameworks")
        run(PYTHON, "-m", "benchmarks", *more)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
