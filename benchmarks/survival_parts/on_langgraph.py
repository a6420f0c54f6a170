"""The work as a LangGraph graph, with its SQLite checkpointer."""

import random
import sqlite3
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import NodeError
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import _retry
from langgraph.types import Command, RetryPolicy

from benchmarks.survival_parts import client
from benchmarks.survival_parts.plans import UNDO


class Progress(TypedDict):
    unit: int
    done: int
    attempt: int


def start(folder, tuned=False, checks=False):
    client.simulate_sleep(_retry)
    # LangGraph 1.3 knows a handled error by its id(), and swallows a later one that reuses that.
    handled = []

    def unit_of(state):
        return client.current.service.plan.units[state["unit"]]

    def key(state, name):
        return f"{client.current.service.plan.id}/{state['attempt']}/{name}" if tuned else None

    def act(state, runtime):
        service, unit = client.current.service, unit_of(state)
        step, done = unit[state["done"]], state["done"] + 1
        if runtime.execution_info.node_attempt == 1:
            service.think(step)
        if checks and done == 1:
            client.check(unit)
        client.call(step.tool, step.item, key(state, step.item))
        if done < len(unit):
            return Command(update={"done": done}, goto="act")
        last = state["unit"] + 1 == len(service.plan.units)
        return Command(update={"unit": state["unit"] + 1, "done": 0}, goto=END if last else "act")

    def compensate(state, error: NodeError):
        handled.append(error.error)
        if isinstance(error.error, client.Rejected):
            return Command(goto="undo")
        return Command(goto="hold")  # Nobody knows what the call did, so nothing is undone.

    def undo(state):
        if not state["done"]:
            return Command(update={"attempt": state["attempt"] + 1}, goto="hold")
        step = unit_of(state)[state["done"] - 1]
        client.call(UNDO[step.tool], step.item, key(state, f"undo/{step.item}"))
        return Command(update={"done": state["done"] - 1}, goto="undo")

    def hold(state):
        client.hold()
        return Command(goto="act")

    builder = StateGraph(Progress).add_edge(START, "act")
    if tuned:
        retries = RetryPolicy(
            initial_interval=client.FIRST_PAUSE,
            backoff_factor=client.BACK_OFF,
            max_attempts=client.ATTEMPTS,
            retry_on=client.worth_retrying,
        )
        builder.add_node(act, retry_policy=retries, error_handler=compensate)
        builder.add_node(undo, retry_policy=retries).add_node(hold)
    else:
        builder.add_node(act)
    saver = SqliteSaver(sqlite3.connect(folder / "langgraph.db", check_same_thread=False))
    graph = builder.compile(saver)

    def attempt(service):
        random.seed(service.plan.id)  # For the retries' jitter.
        config = {"configurable": {"thread_id": service.plan.id}}
        state = None if graph.get_state(config).next else Progress(unit=0, done=0, attempt=0)
        graph.invoke(state, config, **{"durability": "sync"} if tuned else {})

    return attempt
