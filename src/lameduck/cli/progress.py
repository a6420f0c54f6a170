"""A line that counts up while a long command works, on a terminal only."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_EVERY = 0.2


@contextmanager
def progress_line(*, wanted: bool = True) -> Iterator[Callable[[str], None]]:
    """It is drawn by a thread, so that it keeps moving through one very long run."""
    latest, done = "Working", threading.Event()

    def show(text: str) -> None:
        nonlocal latest
        latest = text

    def draw() -> None:
        start, width = time.monotonic(), 0
        while not done.wait(_EVERY):
            text = f"{latest} ({time.monotonic() - start:.0f}s)"
            width = max(width, len(text))
            print(f"\r{text:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

    if not (wanted and sys.stderr.isatty()):
        yield show
        return
    drawing = threading.Thread(target=draw, daemon=True)
    drawing.start()
    try:
        yield show
    finally:
        done.set()
        drawing.join()
