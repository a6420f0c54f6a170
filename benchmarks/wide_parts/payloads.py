"""A write whose argument and result are both large, against the least that it could cost."""

import os
from functools import partial

from msgspec import json

from benchmarks.contenders import PROSE
from benchmarks.wide_parts import routes
from benchmarks.wide_parts.bench import Bench, heading, in_turns, ms, row
from lameduck.core.drafts.payload import MAX_BYTES


def text(size):
    return os.urandom(size // 2).hex()


def prose(size):
    return PROSE * (size // len(PROSE))


def nested(size):
    return [
        {
            "id": number,
            "name": text(20),
            "tags": ["new", "paid"],
            "price": {"net": 9.5, "tax": None},
        }
        for number in range(size // 100)
    ]


async def on_disk(bench):
    """Encode and append the argument, sync, then the result."""
    file = bench.enter_context((bench.folder / "floor").open("wb", buffering=0))

    async def write(value):
        file.write(json.encode(value))
        os.fsync(file.fileno())
        file.write(json.encode(value))

    return write


ROUTES = {
    "sync step": ("sync", routes.step, on_disk),
    "async step": ("async", routes.step, on_disk),
    "draft": ("sync", routes.draft, on_disk),
    "proxy": ("sync", routes.proxy, partial(routes.proxy, proxied=False)),
    "HTTP hook": ("sync", routes.hook, partial(routes.hook, hooked=False)),
}


async def measure(scale):
    print(
        "\nThe floor encodes the argument and the result and appends them to a file, with one sync."
        "\nFor the proxy and the hook, it is the same call without them. A draft's largest is 4 MB."
    )
    sizes = {"100 B": 100, "100 kB": 10**5, f"{10 * scale:g} MB": int(10**7 * scale)}
    heading("Median ms (of the floor)", *sizes)
    for name, (api, route, floor) in ROUTES.items():
        async with Bench(api) as bench:
            calls = [await route(bench), await floor(bench)]
            for shape in (text, prose, nested):
                cells = []
                for size in sizes.values():
                    value = shape(min(size, int(MAX_BYTES * 0.95)) if name == "draft" else size)
                    ours, least = await in_turns(*(partial(call, value) for call in calls))
                    cells.append(f"{ms(ours)} ({ours / least:.1f}x)")
                row(f"{name}, {shape.__name__}", *cells)
