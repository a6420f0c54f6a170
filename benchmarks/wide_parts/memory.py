"""The proxy's memory and store over reads, writes, errors and refusals. Scale 5 is a million."""

import psutil

import lameduck
from benchmarks.wide_parts.bench import Bench, heading, row
from benchmarks.wide_parts.routes import Window

BURST = ["read"] * 10 + ["write"] * 6 + ["fails", "forbidden", "invalid", "revoked"]
"""They are sent together, and no two calls have the same argument."""


async def measure(scale):
    bursts = max(int(200_000 * scale) // len(BURST) // 10, 1)
    heading("Proxied calls", "Resident MiB", "Of the first", "Store MiB", "Of the first")
    async with Bench() as bench:
        window, first = Window(bench), None
        with lameduck.Operator(bench.store) as operator:
            operator.revoke("wide/revoked", new=True)
        for tenth in range(1, 11):
            for _ in range(bursts):
                window.write(*(window.call(tool, bench.key()) for tool in BURST))
                refusals = sum(b"lameduck/refusal" in window.read() for _ in BURST)
                assert refusals in (1, 2)  # After a few denials, `forbidden` is held back too.
            resident = psutil.Process(window.process.pid).memory_info().rss
            sizes = resident, (bench.folder / "store.db").stat().st_size
            first = first or sizes
            if tenth in (1, 2, 5, 10):
                pairs = zip(sizes, first, strict=True)
                cells = [(f"{now / 2**20:.1f}", f"{now / then:.2f}x") for now, then in pairs]
                row(f"{tenth * bursts * len(BURST):,}", *cells[0], *cells[1])
