"""The same agent as a job. The demo starts it once, and `lameduck resume` does the rest."""

import os
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

import lameduck
from lameduck.capabilities.tools import Tool
from lameduck.demo import agent
from lameduck.demo.bank import BankError, request

guard = lameduck.Guard()


def send(version: str, operation: str, bill: str) -> Any:
    try:
        return agent.send(version, operation, bill)
    except BankError as error:
        code = "DENIED" if error.status == 403 else "TOOL_RETIRED"
        raise lameduck.Lost(code, str(error)) from error


def probe(capability: str) -> lameduck.Standing:
    said = request(int(os.environ[agent.PORT]), "GET", f"/{capability}")
    if said["sunset"] is None:
        return lameduck.Standing(granted=said["allowed"])
    return lameduck.Standing(deadline=datetime.fromisoformat(said["sunset"]), successor="v2")


def tool(version: str, operation: str, successor: Tool[..., Any] | None = None) -> Tool[..., Any]:
    def refund(debited: dict[str, str]) -> Any:
        return send(version, "refund", debited["bill"])

    def pay(bill: str) -> Any:
        return send(version, operation, bill)

    capability, undo = f"{version}/{operation}", refund if operation == "debit" else None
    guard.watch(capability, partial(probe, capability))
    return lameduck.tool(capability, undo=undo, successor=successor)(pay)


debit = tool("v1", "debit", successor=tool("v2", "debit"))
credit = tool("v1", "credit", successor=tool("v2", "credit"))
EACH = {debit.capability: 1, credit.capability: 1}


@guard.job(needs=lambda bills: dict.fromkeys(EACH, len(bills)), per_step="100ms", margin="100ms")
def pay_bills(run: lameduck.Run, bills: Sequence[str]) -> None:
    for bill in bills:
        with run.together(EACH):
            run.step(f"debit {bill}", debit, bill)
            run.step(f"credit {bill}", credit, bill)


if __name__ == "__main__":
    try:
        pay_bills(sys.argv[1], agent.BILLS)
    except lameduck.Parked as parked:
        print(f"parked: {parked.code}")
    else:
        print("finished")
