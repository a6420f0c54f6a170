"""A write whose argument and result are both large, against the least that it could cost."""

import os
from base64 import b64encode
from functools import partial

from msgspec import json

from benchmarks.contenders import PROSE
from benchmarks.wide_parts import routes
from benchmarks.wide_parts.bench import Bench, heading, in_turns, ms, row
from lameduck.core.drafts.payload import MAX_BYTES


def file(size):
    return b64encode(os.urandom(size // 4 * 3)).decode()


def prose(size):
    return PROSE * (size // len(PROSE))


def records(size):
    return [
        {
            "id": number,
            "name": os.urandom(10).hex(),
            "tags": ["new", "paid"],
            "price": {"net": 9.5, "tax": None},
        }
        for number in range(size // 100)
    ]


async def on_disk(bench):
    """Encode and append the argument, sync, then the result."""
    floor = bench.enter_context((bench.folder / "floor").open("wb", buffering=0))

    async def write(value):
        floor.write(json.encode(value))
        os.fsync(floor.fileno())
        floor.write(json.encode(value))

    return write


SHAPES = {"A file in base64": file, "Prose with links": prose, "A list of records": records}
ROUTES = {
    "step": ("sync", routes.step, on_disk),
    "async step": ("async", routes.step, on_disk),
    "draft, opened and completed": ("sync", routes.draft, on_disk),
    "proxied write": ("sync", routes.proxy, partial(routes.proxy, proxied=False)),
    "guarded httpx POST": ("sync", routes.hook, partial(routes.hook, hooked=False)),
}


async def measure(scale):
    print(
        "\nThe floor encodes the argument and the result and appends them to a file, with one sync."
        "\nFor the proxy and httpx, it is the same call without Lameduck. No draft is over 4 MB."
    )
    for label, size in {"100 kB": 10**5, f"{10 * scale:g} MB": int(10**7 * scale)}.items():
        heading(f"Median ms (of the floor), with {label}", *SHAPES)
        for name, (api, route, floor) in ROUTES.items():
            length = min(size, int(MAX_BYTES * 0.95)) if route is routes.draft else size
            async with Bench(api) as bench:
                calls, cells = [await route(bench), await floor(bench)], []
                for shape in SHAPES.values():
                    value = shape(length)
                    ours, least = await in_turns(*(partial(call, value) for call in calls))
                    cells.append(f"{ms(ours)} ({ours / least:.1f}x)")
            row(name, *cells)
