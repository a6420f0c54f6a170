"""What a mount adds to a request, on a FastAPI application with 200 routes and no network."""

import asyncio
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import lameduck

ROUTES, RETIRED = 200, 50
ROUNDS, CALLS = 15, 200


def application() -> FastAPI:
    async def item(id: int) -> dict[str, int]:
        return {"id": id}

    app = FastAPI()
    for number in range(ROUTES):
        app.get(f"/v1/things{number}/{{id}}")(item)
    return app


async def nothing(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b""})


async def owner(request: object) -> str:
    return "ada"


async def cost(app: ASGIApp, number: int) -> float:
    """Microseconds of this process's CPU time for one request, so the polling thread counts."""

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        assert message.get("status", 200) == 200

    path = f"/v1/things{number}/7"
    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}
    rounds = []
    for _ in range(ROUNDS):
        began = time.process_time()
        for _ in range(CALLS):
            await app(dict(scope), receive, send)
        rounds.append((time.process_time() - began) / CALLS * 1e6)
    return median(rounds)


async def measure(life: lameduck.AsyncLifecycle) -> None:
    app = application()
    lameduck.web.mount(app, life, owner=owner)
    gate = app.user_middleware[-1].cls(nothing)

    async def report(what: str, number: int) -> None:
        print(f"| {what} | {await cost(gate, number) - await cost(nothing, number):.1f} |")

    print("| A request | CPU, µs |\n|---|---|")
    print(f"| FastAPI alone, on its first route | {await cost(application(), 0):.1f} |")
    await report("The mount, with no standing anywhere", 0)
    deadline = datetime.now(UTC) + timedelta(days=30)
    for number in range(ROUTES - RETIRED, ROUTES):
        await life.retire(f"GET /v1/things{number}/{{id}}", deadline=deadline)
    await report(f"The mount, with no standing beside {RETIRED} retired routes", 0)
    await report("The mount, on a retired route, recording its caller", ROUTES - 1)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        lameduck.AsyncLifecycle(Path(folder) / "store.db") as life,
    ):
        asyncio.run(measure(life))
