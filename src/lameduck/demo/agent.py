"""The demo's agent without a guard: it pays four bills, and prints how that ended."""

import os
import sys
from typing import Any

from lameduck.demo.bank import BankError, request

BILLS = ("rent", "power", "water", "phone")
DOLLARS = 100
PORT = "LAMEDUCK_DEMO_PORT"
"""The variable that says where the bank listens."""


def send(version: str, operation: str, bill: str) -> Any:
    port = int(os.environ[PORT])
    return request(port, "POST", f"/{version}/{operation}", bill=bill, dollars=DOLLARS)


if __name__ == "__main__":
    try:
        for bill in BILLS:
            send(sys.argv[1], "debit", bill)
            send(sys.argv[1], "credit", bill)
    except BankError as error:
        print(f"crashed: {error}")
    else:
        print("finished")
