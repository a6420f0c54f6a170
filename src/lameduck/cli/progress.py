"""A line that counts up while a long command works, on a terminal only."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_EVERY = 0.2


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    due, width = time.monotonic() + _EVERY, 0

    def show(text: str) -> None:
        nonlocal due, width
        if time.monotonic() >= due and sys.stderr.isatty():
            due, width = time.monotonic() + _EVERY, max(width, len(text))
            print(f"\r{text:{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
