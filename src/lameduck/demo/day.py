"""A few made-up hours of work for the console to show, played on a manual clock.

It is a process of its own, because it ends by dying in the middle of a write.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

import lameduck
from lameduck.capabilities.tools import Tool
from lameduck.operator.operator import Operator

NOW = datetime.now(UTC)


@dataclass
class DemoClock:
    time: datetime

    def __call__(self) -> datetime:
        return self.time


clock, chance = DemoClock(NOW), Random(7)


@dataclass
class Note:
    note: str


@dataclass
class ServiceRequest:
    title: str
    body: str


def ago(minutes: float) -> datetime:
    return NOW - timedelta(minutes=minutes)


def tool(capability: str, seconds: float, **choices: Any) -> Tool[..., Any]:
    def call(**arguments: object) -> dict[str, str]:
        clock.time += timedelta(seconds=seconds * chance.uniform(0.6, 1.4))
        if arguments.get("invoice") == 1042:
            raise TimeoutError("No answer in time.")
        if arguments.get("to") == "last@example.com":
            os._exit(0)
        return {"id": f"{capability[:2]}_{chance.randrange(10**5):05}"}

    call.__name__ = call.__qualname__ = capability.replace(".", "_")
    return lameduck.tool(capability, **choices)(call)


def retire_an_enquiry() -> None:
    """One retirement that is over, and one that is draining."""
    clock.time = ago(300)
    life = lameduck.Lifecycle(clock=clock)
    old, new, survey = (
        life.contract(name, version, shape, complete=submit, lifetime="90m")
        for name, version, shape in [
            ("enquiry", 1, Note),
            ("enquiry", 2, ServiceRequest),
            ("survey", 1, Note),
        ]
    )
    survey.open("user-1", {"note": "The room was cold"})
    life.retire("survey@1", deadline=ago(180))
    life.retire("enquiry@1", cutoff=ago(70), deadline=ago(-45), successor="enquiry@2")
    waiting: list[lameduck.Draft] = []
    for minute in range(300, 0, -2):
        clock.time = ago(minute)
        for _ in range(
            chance.randint(0, 4) if minute > 70 else chance.randint(0, minute // 25 + 1)
        ):
            owner = f"user-{chance.randrange(500)}"
            try:
                waiting.append(old.open(owner, {"note": "Need a whiteboard and a projector"}))
            except lameduck.Refused:
                fresh = new.open(owner, {"title": "Equipment", "body": "A whiteboard, please"})
                if minute > 20:
                    new.complete(owner, fresh.id)
        for draft in list(waiting):
            if (luck := chance.random()) < 0.04:
                old.complete(draft.owner, draft.id)
                waiting.remove(draft)
            elif luck < 0.06:
                old.resume(draft.owner, draft.id)


def submit(draft: lameduck.Draft) -> dict[str, str]:
    return {"ticket": draft.id[-6:]}


def change_a_contract() -> None:
    """A real proxy lists the shop's tools before a release and after it."""
    shop = [sys.executable, "-m", "lameduck.demo.shop"]
    proxy = [sys.executable, "-m", "lameduck", "proxy", "--name", "shop", "--", *shop]
    client = {"name": "demo", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    frames: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    for release in "12":
        env, pipe = os.environ | {"SHOP_RELEASE": release}, subprocess.PIPE
        with subprocess.Popen(proxy, env=env, stdin=pipe, stdout=pipe, text=True) as process:
            assert process.stdin and process.stdout
            for frame in frames:
                print(json.dumps({"jsonrpc": "2.0", **frame}), file=process.stdin, flush=True)
                if "id" in frame:
                    next(line for line in process.stdout if "id" in json.loads(line))
            process.communicate()


def run_agents() -> None:
    guard, operator = lameduck.Guard(clock=clock), Operator(clock=clock)
    search, write = tool("search.v1", 70, effect="read"), tool("crm.write", 25)
    charge, send = tool("billing.charge", 20), tool("mail.send", 2)
    post = tool("chat.post", 1)

    clock.time = ago(95)
    for number in (1040, 1041, 1042):
        with suppress(TimeoutError), guard.run(f"invoice-{number}", {"billing.charge": 1}) as run:
            run.step("charge", charge, invoice=number, cents=12900)

    clock.time = ago(41)
    with suppress(lameduck.Parked), guard.run("weekly-digest", {"chat.post": 3}) as run:
        run.step("sales", post, channel="sales")
        operator.revoke("chat.post", reason="It posted to the wrong workspace")
        run.step("support", post, channel="support")

    clock.time = ago(16)
    needs = {"search.v1": 20, "crm.write": 20}
    with suppress(lameduck.Parked), guard.run("enrich-leads", needs, per_step="90s") as run:
        for lead in range(1, 21):
            found = run.step(f"look up lead {lead}", search, lead=lead)
            run.step(f"update lead {lead}", write, lead=lead, source=found["id"])
            run.save("cursor", found["id"])
            if lead == 4:
                operator.retire("search.v1", deadline=ago(-20), successor="search.v2")

    clock.time = ago(3)
    with guard.run("newsletter", {"mail.send": 5}) as run:
        for name in ("first", "second", "last"):
            run.step(f"send {name}", send, to=f"{name}@example.com")


if __name__ == "__main__":
    retire_an_enquiry()
    change_a_contract()
    run_agents()
