"""Pipes that are widened once a large frame passes."""

import asyncio
import sys
from contextlib import suppress
from typing import IO

USUAL = 2**16
WIDE = 2**18
"""Bytes that a widened pipe holds. Linux allows one user about 250 of these."""


def write_line(pipe: asyncio.WriteTransport, data: bytes) -> None:
    if len(data) < USUAL:
        pipe.write(data + b"\n")
    else:
        widen(pipe.get_extra_info("pipe"))
        pipe.write(data)
        pipe.write(b"\n")


def widen(pipe: int | IO[bytes]) -> None:
    """A large frame wakes both ends once for each pipeful."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError, ValueError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, WIDE)
