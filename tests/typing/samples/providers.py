"""A lifecycle and its mounts, reached through `import lameduck` alone."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import assert_type

from fastapi import FastAPI
from mcp.server import MCPServer

import lameduck


@dataclass
class Note:
    note: str


def submit(draft: lameduck.Draft) -> dict[str, str]:
    return {"request": draft.id}


life = lameduck.Lifecycle("enquiry.db")
v1 = life.contract("enquiry", 1, Note, complete=submit, lifetime="1d")
draft = v1.open("ada", {"note": "Need a whiteboard"})
assert_type(draft, lameduck.Draft)
assert_type(v1.resume("ada", draft.id), lameduck.Draft)
v1.complete("ada", draft.id, key="once")

life.retire("enquiry@1", deadline=datetime.now(UTC) + timedelta(hours=2), successor="enquiry@2")
life.migrate("enquiry@1", "enquiry@2", fields={"body": "note"}, fill={"title": "Enquiry"})
assert_type(life.reconcile("enquiry@1").safe, bool)

lease = life.lease("ada", {"rooms.search": 2}, 30)
assert_type(lease, lameduck.Lease)
life.admit("ada", "rooms.search", lease=lease.id)
life.release("ada", lease.id)

with life.gate("cart", 1, open_drafts=lambda: ["cart-1"]).opening("ada"):
    pass

lameduck.mcp.mount(MCPServer("enquiry"), life)
lameduck.web.mount(FastAPI(), life, owner=lambda request: request.session.get("user"))


async def serve() -> None:
    life = lameduck.AsyncLifecycle("enquiry.db")
    v1 = life.contract("enquiry", 1, Note, complete=submit)
    assert_type(await v1.open("ada", {"note": "Need six chairs"}), lameduck.Draft)
    await life.admit("ada", "rooms.search")
    lameduck.mcp.mount(MCPServer("enquiry"), life)
