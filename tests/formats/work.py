"""The program whose unfinished work the committed stores hold. Later releases carry it on."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum

import lameduck

THEN = datetime(2030, 1, 1, tzinfo=UTC)
TOOL = {
    "name": "pay",
    "description": "Pays an invoice.",
    "inputSchema": {
        "type": "object",
        "properties": {"amount": {"type": "integer"}, "unit": {"default": "cents"}},
    },
}

calls, faults, keys = [], {}, {}


class Tier(Enum):
    GOLD = "gold"


@dataclass
class Contact:
    name: str
    tier: Tier
    more: dict


@dataclass
class Note:
    note: str


@dataclass
class Request:
    title: str
    body: str


def contact(name):
    """One of most types, and too long to stand in a step's row."""
    more = {"since": date(2029, 5, 1), "owes": Decimal("1.50"), 7: (b"\xff", {1.5}), "é": THEN}
    return Contact(name, Tier.GOLD, more)


def act(name):
    keys[name] = lameduck.current_step().idempotency_key
    if name in faults:
        raise faults[name]
    calls.append(name)


def delete(made, tier):
    act(f"undo {made.name} {tier.value}")


@lameduck.tool("crm.write", undo=delete)
def create(name, tier, token):
    act(name)
    return contact(name)


@lameduck.tool("crm.read", effect="read")
def look(name):
    act(f"look {name}")
    return name.upper()


def onboard(guard, name):
    with guard.run(name, {"crm.read": 1, "crm.write": 2}) as run:
        run.save("seen", run.step("look", look, name), depends_on="crm.read")
        with run.together():
            return [run.step(key, create, f"{name} {key}", Tier.GOLD, "a token") for key in "ab"]


def submit(draft):
    if draft.owner in faults:
        raise faults[draft.owner]
    calls.append(draft.payload)
    return contact(draft.owner)


def contracts(life):
    v1 = life.contract("enquiry", 1, Note, complete=submit, lifetime="1h")
    return v1, life.contract("enquiry", 2, Request, complete=submit)
