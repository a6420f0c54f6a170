"""The demo's processes and its store, all in a folder of their own."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lameduck.demo.bank import request
from lameduck.errors import LameduckError
from lameduck.operator.operator import Operator


@dataclass(frozen=True)
class Ending:
    """How an agent's process ended, and what the bank's record then held."""

    said: str
    paid: Counter[str]
    lost: int
    """Dollars that left the account and reached nobody."""
    refunded: int
    writes: int


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, folder / "demo.db"
        self.port = 0

    def start(self, module: str, *args: str) -> "subprocess.Popen[str]":
        ours = {name: text for name, text in os.environ.items() if not name.startswith("LAMEDUCK_")}
        return subprocess.Popen(
            [sys.executable, "-m", f"lameduck.demo.{module}", *args],
            cwd=self.folder,
            env=ours | {"LAMEDUCK_HOME": str(self.folder), "LAMEDUCK_STORE": str(self.store)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def bank(self, order: str, **settings: object) -> list[dict[str, Any]]:
        record: list[dict[str, Any]] = request(self.port, "POST", f"/admin/{order}", **settings)
        return record

    def agent(self, version: str, run: str | None) -> Ending:
        """Pay the bills in a new process: as this run, or unguarded."""
        with self.start("agent", str(self.port), version, *filter(None, [run])) as process:
            said = process.communicate()[0].strip()
        if process.returncode:
            raise LameduckError(f"The demo's agent failed with exit code {process.returncode}.")
        record, paid, sums = self.bank("record"), Counter[str](), Counter[str]()
        for entry in record:
            sums[entry["operation"]] += entry["dollars"]
            paid[entry["bill"]] += entry["dollars"] * (entry["operation"] == "credit")
        lost = sums["debit"] - sums["credit"] - sums["refund"]
        return Ending(said, paid, lost, sums["refund"], len(record))

    def add_a_day(self) -> None:
        with self.start("day") as process:
            process.communicate()
        if process.returncode:
            raise LameduckError(f"The demo's other work failed: exit code {process.returncode}.")

    def operator(self) -> Operator:
        return Operator(self.store)


@contextmanager
def staged(folder: Path) -> Iterator[Stage]:
    """The bank runs for as long as this lasts. The store lasts as long as the folder."""
    stage = Stage(folder)
    with stage.start("bank") as bank:
        assert bank.stdout
        port = bank.stdout.readline()
        if not port:
            raise LameduckError("The demo's bank could not listen on 127.0.0.1.")
        stage.port = int(port)
        yield stage
