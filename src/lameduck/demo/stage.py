"""The demo's processes and its store, all in a folder of their own."""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lameduck.demo.agent import PORT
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

    def start(self, module: str, *args: str, quiet: bool = False) -> "subprocess.Popen[str]":
        ours = {name: text for name, text in os.environ.items() if not name.startswith("LAMEDUCK_")}
        ours |= {"LAMEDUCK_HOME": str(self.folder), "LAMEDUCK_STORE": str(self.store)}
        return subprocess.Popen(
            [sys.executable, "-m", module, *args],
            cwd=self.folder,
            env=ours | {PORT: str(self.port)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            text=True,
        )

    def bank(self, order: str, **settings: object) -> list[dict[str, Any]]:
        record: list[dict[str, Any]] = request(self.port, "POST", f"/admin/{order}", **settings)
        return record

    def agent(self, module: str, argument: str) -> Ending:
        """Pay the bills in a new process."""
        with self.start(f"lameduck.demo.{module}", argument) as process:
            said = process.communicate()[0].strip()
        if process.returncode:
            raise LameduckError(f"The demo's agent failed with exit code {process.returncode}.")
        return self._ending(said)

    def permit_and_watch(self) -> Ending:
        """The bank gives its permission back. Nobody tells `lameduck resume --watch`."""
        watch = ("resume", "lameduck.demo.guarded:guard", "--watch", "--every", "100ms", "--json")
        with self.start("lameduck", *watch, quiet=True) as process:
            assert process.stdout
            try:
                self.bank("permit")
                line = process.stdout.readline()
            finally:
                process.terminate()
        if not line:
            raise LameduckError(f"The demo's resumer failed with exit code {process.returncode}.")
        return self._ending(json.loads(line)["state"])

    def _ending(self, said: str) -> Ending:
        record, paid, sums = self.bank("record"), Counter[str](), Counter[str]()
        for entry in record:
            sums[entry["operation"]] += entry["dollars"]
            paid[entry["bill"]] += entry["dollars"] * (entry["operation"] == "credit")
        lost = sums["debit"] - sums["credit"] - sums["refund"]
        return Ending(said, paid, lost, sums["refund"], len(record))

    def add_a_day(self) -> None:
        with self.start("lameduck.demo.day") as process:
            process.communicate()
        if process.returncode:
            raise LameduckError(f"The demo's other work failed: exit code {process.returncode}.")

    def operator(self) -> Operator:
        return Operator(self.store)


@contextmanager
def staged(folder: Path) -> Iterator[Stage]:
    """The bank runs for as long as this lasts. The store lasts as long as the folder."""
    stage = Stage(folder)
    with stage.start("lameduck.demo.bank") as bank:
        assert bank.stdout
        port = bank.stdout.readline()
        if not port:
            raise LameduckError("The demo's bank could not listen on 127.0.0.1.")
        stage.port = int(port)
        yield stage
