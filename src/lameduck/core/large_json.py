"""Reading JSON that may hold many objects."""

import gc
from typing import Any

from msgspec import json

LARGE = 50_000


def decode(body: bytes) -> Any:
    """Nothing that it makes is garbage, and looking for some would take half of the time."""
    if len(body) <= LARGE or not gc.isenabled():
        return json.decode(body)
    gc.disable()
    try:
        return json.decode(body)
    finally:
        gc.enable()
