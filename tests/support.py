"""Outside programs that the tests run against."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
BIN = "Scripts" if os.name == "nt" else "bin"


def require(condition, what):
    """Skip a test whose outside program is missing. CI installs them all, so there it fails."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def chromium():
    """Its headless shell has no windows to draw, and so takes half the time."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    program = next(filter(None, map(shutil.which, names)), None)
    require(program, "Chromium")
    return program


def python_tool(*requirements):
    """Install packages into an environment of their own, once, and return its bin folder."""
    uv = [sys.executable, "-m", "uv", "--quiet"]

    def install(folder):
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        subprocess.run(
            [*uv, "pip", "install", "--python", folder, *requirements],
            check=True,
        )

    return _once(requirements, install) / BIN


def node_tool(*packages):
    """Install npm packages, once, and return the folder of their programs."""
    npm = shutil.which("npm")
    require(npm, "Node.js and npm")
    quickly = ("--silent", "--prefer-offline", "--no-audit", "--no-fund")

    def install(folder):
        subprocess.run([npm, "install", *quickly, "--prefix", folder, *packages], check=True)

    return _once(packages, install) / "node_modules" / ".bin"


def _once(names, install):
    CACHE.mkdir(exist_ok=True)
    folder = CACHE / hashlib.sha256(" ".join(names).encode()).hexdigest()[:12]
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / "installed").write_text("\n".join(names))
    return folder
