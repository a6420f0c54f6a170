"""``python -m benchmarks [NAME [OPTIONS]]`` runs one benchmark, or with no name all of them."""

import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "\ndef main(" in path.read_text(encoding="utf-8")
)

if len(sys.argv) == 1:
    for name in NAMES:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
elif sys.argv[1] in NAMES:
    with tempfile.TemporaryDirectory() as home:
        os.environ["LAMEDUCK_HOME"] = home
        # As in an installed package, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        import_module(f"benchmarks.{sys.argv.pop(1)}").main()
else:
    sys.exit(f"There is no benchmark {sys.argv[1]!r}. Choose from: {', '.join(NAMES)}.")
