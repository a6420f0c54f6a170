"""Recognising a tool that only hands its task to another agent.

Such a tool has no effect but those of the other agent's steps, so it is safe to enter again. Any
other tool may have done something of its own first.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

_RUNS_AN_AGENT = {"run", "run_sync", "invoke", "ainvoke"}
_BUILDS_A_VALUE = {"str", "dict", "list", "HumanMessage"}


def only_runs_an_agent(function: Callable[..., Any] | None) -> bool:
    """Whether its source makes one call, of a method by which the frameworks run an agent."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(function or len))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    acts = [one for one in called if getattr(one, "id", None) not in _BUILDS_A_VALUE]
    return len(acts) == 1 and getattr(acts[0], "attr", None) in _RUNS_AN_AGENT
