"""Sets up ``.venv`` and runs something in it. It needs nothing but Python 3.11 or newer.

python dev.py demo                  install Lameduck alone, and run its demo
python dev.py install               install all that the tests and the lint need
python dev.py test [PYTEST ARGS]    install all that the tests need, and run them
python dev.py lint                  ruff, mypy and the layers' imports
python dev.py floors                try the lowest declared versions, in a second environment
python dev.py bench [NAME]          the benchmarks, with the peers
"""

import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / "python"
ENV = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
# Only what is imported gets compiled, and that has to be kept for the next process.
ENV.pop("PYTHONDONTWRITEBYTECODE", None)

PARTS = (
    "proxy",
    "runs",
    "faults formats",
    "agents http",
    "lifecycle",
    "console cli",
    "contracts editors",
    "store jobs",
    "engines survival",
    "matrix",
)
"""Folders of tests that share a process, the longest first. All other tests make one more part.

A part imports only its own SDKs, so it starts sooner and forks faster than the whole suite would.
"""


def run(*command):
    if code := subprocess.call(command, cwd=ROOT, env=ENV):
        sys.exit(code)


def install(*groups):
    if os.environ.get("LAMEDUCK_INSTALLED"):
        return
    if not (BIN.parent / "pyvenv.cfg").exists():
        print("Setting up .venv ...", flush=True)
        venv.create(BIN.parent, with_pip=True)
    if not any(BIN.glob("uv*")):
        run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    project = ".[postgres,temporal,web]" if groups else "."
    wanted = ["--editable", project, *(f"--group={group}" for group in groups)]
    run(BIN / "uv", "pip", "install", "--quiet", "--python", PYTHON, *wanted)


def test_part(paths):
    command = [PYTHON, "-m", "pytest", "--quiet", *paths]
    done = subprocess.run(
        command, cwd=ROOT, env=ENV, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    name = "all the rest" if paths[0] == "tests" else " ".join(paths)
    sys.stdout.buffer.write(f"\n{name}\n".encode() + done.stdout)
    sys.stdout.flush()
    return name if done.returncode else None


def test_everything():
    parts = [[f"tests/{folder}" for folder in part.split()] for part in PARTS]
    rest = ["tests", *(f"--ignore={path}" for part in parts for path in part)]
    parts.insert(4, rest)
    # A test spends much of its time waiting for a disk, a server or another process.
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        failed = list(filter(None, pool.map(test_part, parts)))
    if failed:
        sys.exit(f"Tests failed in: {', '.join(failed)}")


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
    elif task == "install":
        install("lint", "test", "frameworks")
    elif task == "test":
        install("test", "frameworks")
        if more:
            run(PYTHON, "-m", "pytest", *more)
        else:
            test_everything()
    elif task == "lint":
        install("lint", "test", "frameworks")
        run(BIN / "ruff", "check")
        run(BIN / "ruff", "format", "--check")
        run(BIN / "mypy")
        run(BIN / "mypy", "tests/typing/samples")  # The public types, as users see them.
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
