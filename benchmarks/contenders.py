"""The same steps on each system, with its default settings. Each runs in a process of its own.

A contender is a function of a store that returns its workloads by name. A workload takes a size,
and returns the seconds that each step took; ``concurrent`` returns its whole time.
"""

import asyncio
import os
import sqlite3
from itertools import count, pairwise
from time import perf_counter
from typing import TypedDict

RUNS, WRITES = 64, 20
PAYLOAD = "x" * 100
PROSE = "Dear Ada, the key figures are at https://example.com/reports/7. Please pass them on.\n"
"""Text with words that make Lameduck search it for secrets."""
_ids = count()


def gaps(marks):
    return [later - earlier for earlier, later in pairwise(marks)]


def timed(step, size):
    marks = [perf_counter()]
    for number in range(size):
        step(number)
        marks.append(perf_counter())
    return gaps(marks)


def together(loop, one):
    async def everyone():
        start = perf_counter()
        await asyncio.gather(*(one() for _ in range(RUNS)))
        return [perf_counter() - start]

    return lambda size: loop.run_until_complete(everyone())


def floor(store):
    """One synced commit and one unsynced, of a single small row, and nothing else."""
    if "://" in store:
        import psycopg

        synced, unsynced = (psycopg.connect(store, autocommit=True) for _ in range(2))
        unsynced.execute("SET synchronous_commit = off")
        mark, level = "%s", {}
    else:
        synced = unsynced = sqlite3.connect(store, isolation_level=None)
        synced.execute("PRAGMA journal_mode = WAL")
        synced.execute("PRAGMA fullfsync = ON")
        mark, level = "?", {0: "PRAGMA synchronous = FULL", 1: "PRAGMA synchronous = NORMAL"}
    synced.execute("CREATE TABLE floor (id INTEGER PRIMARY KEY, body TEXT)")

    def write(_):
        row = next(_ids)
        if level:
            synced.execute(level[0])
        synced.execute(f"INSERT INTO floor VALUES ({mark}, {mark})", (row, PAYLOAD))
        if level:
            unsynced.execute(level[1])
        unsynced.execute(f"UPDATE floor SET body = {mark} WHERE id = {mark}", ("y" * 100, row))

    return {"write": lambda size: timed(write, size)}


def lameduck_guard(store):
    import lameduck

    guard, loop = lameduck.Guard(store), asyncio.new_event_loop()
    guard.watch("bench", lambda: True)

    async def echo(value):
        return value

    def sync(effect):
        tool = lameduck.tool("bench", effect=effect)(lambda value: value)

        def work(size):
            with guard.run(f"run-{next(_ids)}", {"bench": size}) as run:
                return timed(lambda number: run.step(f"step-{number}", tool, PAYLOAD), size)

        return work

    async def steps(size, tool):
        async with guard.run(f"run-{next(_ids)}", {"bench": size}) as run:
            marks = [perf_counter()]
            for number in range(size):
                await run.step(f"step-{number}", tool, PAYLOAD)
                marks.append(perf_counter())
        return gaps(marks)

    write, read = (lameduck.tool("bench", effect=effect)(echo) for effect in ("write", "read"))
    return {
        "write": sync("write"),
        "read": sync("read"),
        "async write": lambda size: loop.run_until_complete(steps(size, write)),
        "async read": lambda size: loop.run_until_complete(steps(size, read)),
        "concurrent": together(loop, lambda: steps(WRITES, write)),
    }


def dbos(store):
    from dbos import DBOS

    url = store if "://" in store else f"sqlite:///{store}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    loop = asyncio.new_event_loop()

    @DBOS.step()
    def echo(value):
        return value

    @DBOS.step()
    async def echo_async(value):
        return value

    @DBOS.workflow()
    def work(size):
        return timed(lambda _: echo(PAYLOAD), size)

    @DBOS.workflow()
    async def steps(size):
        marks = [perf_counter()]
        for _ in range(size):
            await echo_async(PAYLOAD)
            marks.append(perf_counter())
        return gaps(marks)

    DBOS.launch()
    return {
        "write": work,
        "async write": lambda size: loop.run_until_complete(steps(size)),
        "concurrent": together(loop, lambda: steps(WRITES)),
    }


class Progress(TypedDict):
    left: int
    value: str


def langgraph(store):
    import aiosqlite
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    marks, loop = [], asyncio.new_event_loop()

    def echo(state):
        marks.append(perf_counter())
        return {"left": state["left"] - 1, "value": PAYLOAD}

    async def echo_async(state):
        return echo(state)

    def route(state):
        return "echo" if state["left"] else END

    async def route_async(state):
        return route(state)

    def compiled(node, edge, saver):
        graph = StateGraph(Progress).add_node("echo", node).add_edge(START, "echo")
        return graph.add_conditional_edges("echo", edge).compile(saver)

    async def async_saver():
        return AsyncSqliteSaver(await aiosqlite.connect(f"{store}-async"))

    def workload(invoke):
        def work(size):
            marks.clear()
            config = {"configurable": {"thread_id": str(next(_ids))}, "recursion_limit": size + 9}
            invoke({"left": size + 1, "value": ""}, config, durability="sync")
            return gaps(marks)

        return work

    plain = compiled(echo, route, SqliteSaver(sqlite3.connect(store, check_same_thread=False)))
    awaited = compiled(echo_async, route_async, loop.run_until_complete(async_saver()))
    return {
        "write": workload(plain.invoke),
        "async write": workload(lambda *a, **k: loop.run_until_complete(awaited.ainvoke(*a, **k))),
    }


def serve(contender, store, pipe):
    workloads = contender(store)
    pipe.send(list(workloads))
    while order := pipe.recv():
        pipe.send(workloads[order[0]](order[1]))
    os._exit(0)  # The peers' threads would keep it alive.
