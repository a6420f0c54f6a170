"""The demo's agent: it pays four bills, with a guard or without, and prints how that ended."""

import sys
from datetime import datetime
from functools import partial
from typing import Any

import lameduck
from lameduck.demo.bank import BankError, request

BILLS = ("rent", "power", "water", "phone")
DOLLARS = 100


def unguarded(port: int, version: str) -> None:
    for bill in BILLS:
        request(port, "POST", f"/{version}/debit", bill=bill, dollars=DOLLARS)
        request(port, "POST", f"/{version}/credit", bill=bill, dollars=DOLLARS)


def guarded(port: int, version: str, run_id: str) -> None:
    def send(operation: str, bill: str) -> Any:
        try:
            return request(port, "POST", f"/{version}/{operation}", bill=bill, dollars=DOLLARS)
        except BankError as error:
            code = "DENIED" if error.status == 403 else "TOOL_RETIRED"
            raise lameduck.Lost(code, str(error)) from error

    def probe(operation: str) -> lameduck.Standing:
        said = request(port, "GET", f"/{version}/{operation}")
        if said["sunset"] is None:
            return lameduck.Standing(granted=said["allowed"])
        deadline = datetime.fromisoformat(said["sunset"])
        return lameduck.Standing(deadline=deadline, successor="v2")

    @lameduck.tool(f"{version}/debit", undo=lambda debited: send("refund", debited["bill"]))
    def debit(bill: str) -> Any:
        return send("debit", bill)

    @lameduck.tool(f"{version}/credit")
    def credit(bill: str) -> Any:
        return send("credit", bill)

    guard = lameduck.Guard()
    guard.watch(debit.capability, partial(probe, "debit"))
    guard.watch(credit.capability, partial(probe, "credit"))
    each = {debit.capability: 1, credit.capability: 1}
    needs = dict.fromkeys(each, len(BILLS))
    with guard.run(run_id, needs, per_step="100ms", margin="100ms") as run:
        for bill in BILLS:
            with run.together(each):
                run.step(f"debit {bill}", debit, bill)
                run.step(f"credit {bill}", credit, bill)


if __name__ == "__main__":
    port, version, *run_id = sys.argv[1:]
    try:
        guarded(int(port), version, *run_id) if run_id else unguarded(int(port), version)
    except BankError as error:
        print(f"crashed: {error}")
    except lameduck.Parked as parked:
        print(f"parked: {parked.code}")
    else:
        print("finished")
