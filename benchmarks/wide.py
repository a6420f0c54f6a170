"""What grows with size: each cost when small and when large, in turns, through every interface."""

import argparse
import asyncio
import logging

from benchmarks.wide_parts import commands, memory, payloads, runs, stores, tools

PARTS = {
    "runs": runs.long_runs,
    "capabilities": runs.capabilities,
    "tools": tools.measure,
    "payloads": payloads.measure,
    "store": stores.measure,
    "commands": commands.measure,
    "memory": memory.measure,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of: {', '.join(PARTS)}.")
    parser.add_argument(
        "--scale", type=float, default=1, help="Of the numbers of steps, receipts, calls and bytes."
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
    logging.getLogger("lameduck").setLevel(logging.ERROR)
    for name in options.parts or PARTS:
        asyncio.run(PARTS[name](options.scale))
