"""The work as a LangGraph graph, with checkpoints, retries, keys, compensation and interrupts."""

import random
import sqlite3
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import NodeError
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import _retry
from langgraph.types import Command, RetryPolicy, interrupt

from benchmarks.survival_parts import client
from benchmarks.survival_parts.plans import UNDO

_handled = []
"""LangGraph 1.3 knows a handled error by its id(), and swallows a later one that reuses that."""


class Progress(TypedDict):
    unit: int
    done: int
    attempt: int


def program(saver, checks):
    def unit_of(state):
        return client.current.service.plan.units[state["unit"]]

    def key(state, name):
        return f"{client.current.service.plan.id}/{state['attempt']}/{name}"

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
        _handled.append(error.error)
        return Command(goto="ask" if isinstance(error.error, client.Unknown) else "undo")

    def undo(state):
        if not state["done"]:
            return Command(update={"attempt": state["attempt"] + 1}, goto="wait")
        step = unit_of(state)[state["done"] - 1]
        client.call(UNDO[step.tool], step.item, key(state, f"undo/{step.item}"))
        return Command(update={"done": state["done"] - 1}, goto="undo")

    def hold(state):
        interrupt("It cannot go on now.")
        return Command(goto="act")

    retries = RetryPolicy(
        initial_interval=client.FIRST_PAUSE,
        backoff_factor=client.BACK_OFF,
        max_attempts=client.ATTEMPTS,
        retry_on=client.worth_retrying,
    )
    builder = StateGraph(Progress).add_edge(START, "act")
    builder.add_node(act, retry_policy=retries, error_handler=compensate)
    builder.add_node(undo, retry_policy=retries).add_node("wait", hold).add_node("ask", hold)
    return builder.compile(saver)


def carry_on(graph, service):
    config = {"configurable": {"thread_id": service.plan.id}}
    state = graph.get_state(config)
    if state.next == ("ask",) and not service.attended:
        raise RuntimeError("It waits for a person.")
    given = None if state.next else Progress(unit=0, done=0, attempt=0)
    given = Command(resume=True) if state.interrupts else given
    if "__interrupt__" in graph.invoke(given, config, durability="sync"):
        raise RuntimeError("It is interrupted.")


PROGRAM = (*client.PROGRAM, Progress, program, carry_on)


def start(folder, checks=False):
    client.simulate_sleep(_retry)
    saver = SqliteSaver(sqlite3.connect(folder / "langgraph.db", check_same_thread=False))
    graph = program(saver, checks)

    def attempt(service):
        random.seed(service.plan.id)  # For the retries' jitter.
        carry_on(graph, service)

    return attempt
