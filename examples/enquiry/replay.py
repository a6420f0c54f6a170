"""Play cases.toml against the enquiry, through an MCP client, and print what was seen as JSON."""

import asyncio
import json
import tempfile
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mcp import Client
from mcp.server import MCPServer

import lameduck.mcp
from examples.enquiry.service import FrontDesk, start
from lameduck.testing import ManualClock

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
CUTOFF = datetime(2030, 6, 3, 12, tzinfo=UTC)


def minute(number):
    return CUTOFF + timedelta(minutes=number)


class Stage:
    """One case's store, clock and server."""

    def __init__(self, store, desk):
        self.store, self.desk, self.clock = store, desk, ManualClock(minute(-10))
        self.owner, self.life = "ada", None
        self.restart(2)

    def restart(self, release):
        if self.life:
            self.life.close()
        self.life = start(self.store, self.desk, release, self.clock)
        self.server = MCPServer("enquiry", log_level="WARNING")
        lameduck.mcp.mount(self.server, self.life, owner=lambda request: self.owner)

    async def call(self, tool, arguments, meta=None):
        async with Client(self.server) as client:
            result = await client.call_tool(tool, arguments, meta=meta)
        if result.is_error:
            return result.meta["lameduck/refusal"] | {"text": result.content[0].text}
        return {"code": "OK"} | result.structured_content


async def play(case, store, desk):
    stage = Stage(store, desk)
    listed = {tool.name: tool.meta for tool in await stage.server.list_tools()}
    draft = (await stage.call("draft_request_v1", CASES["draft"]))["id"]
    deadline = minute(case.get("window", CASES["window"]))
    stage.life.retire("enquiry@1", cutoff=CUTOFF, deadline=deadline, successor="enquiry@2")
    answers = []
    for step in case["step"]:
        stage.clock.set(minute(step["minute"]))
        stage.owner = step.get("owner", "ada")
        if "release" in step:
            stage.restart(step["release"])
        cached = listed[step["tool"]]["lameduck/contract"] if step.get("cached") else None
        arguments = step.get("arguments", {"draft_id": draft})
        answer = await stage.call(step["tool"], arguments, cached and {"lameduck/contract": cached})
        # Ids are random, and all else must be the same in every replay.
        text = json.dumps(answer).replace(draft, "DRAFT").replace(answer.get("id", draft), "NEW")
        answers.append(json.loads(text))
    completed = sum(stage.life.status(f"enquiry@{n}").counts.completed for n in (1, 2))
    stage.life.close()
    return {"answers": answers, "submitted": desk.submitted(), "completed": completed}


def replay(new_store=None):
    """``new_store`` gives an empty store for each case. By default that is a temporary file."""
    seen = {}
    for case in CASES["case"]:
        with tempfile.TemporaryDirectory() as folder:
            store = new_store() if new_store else Path(folder, "store.db")
            seen[case["name"]] = asyncio.run(play(case, store, FrontDesk(Path(folder, "desk"))))
    return seen


if __name__ == "__main__":
    print(json.dumps(replay(), indent=2))
