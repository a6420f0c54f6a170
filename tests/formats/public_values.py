"""Finds Lameduck's own value classes by following the annotations of its public names."""

import inspect
from collections.abc import Generator
from enum import Enum
from importlib import import_module
from typing import get_args, get_origin, get_type_hints

PUBLIC = ["lameduck", "lameduck.http", "lameduck.mcp", "lameduck.notices", "lameduck.testing"]


def is_value(kind):
    # A contract and the current step hold functions and a store, so they cannot be stored.
    if hasattr(kind, "complete") or hasattr(kind, "idempotency_key"):
        return False
    marks = ("__struct_fields__", "__dataclass_fields__", "_fields")
    return issubclass(kind, Enum) or any(hasattr(kind, mark) for mark in marks)


def _handed_out(thing, names):
    """The annotations of what a function returns, or of a class's public members."""
    if inspect.isfunction(thing):
        returned = {"return": thing.__annotations__.get("return")}
        holder = type("Returned", (), {"__annotations__": returned})
        return list(get_type_hints(holder, names | inspect.unwrap(thing).__globals__).values())
    members = dict(inspect.getmembers_static(thing))
    if is_value(thing):
        members |= get_type_hints(thing)
    public = [member for name, member in members.items() if not name.startswith("_")]
    unwrapped = [getattr(one, "fget", None) or getattr(one, "__func__", one) for one in public]
    return [*unwrapped, *getattr(thing, "__orig_bases__", ())]


def find(names):
    """``names`` resolves the annotations whose classes are imported only for type checking."""
    modules = map(import_module, PUBLIC)
    waiting = [getattr(module, name) for module in modules for name in module.__all__]
    seen = set()
    while waiting:
        thing = waiting.pop()
        is_code = inspect.isclass(thing) or inspect.isfunction(thing)
        if get_origin(thing) is Generator:
            waiting.append(get_args(thing)[-1])  # A flow's result. What it yields stays inside.
        elif arguments := get_args(thing):
            waiting += [get_origin(thing), *arguments]
        elif is_code and thing not in seen and thing.__module__.startswith("lameduck."):
            seen.add(thing)
            waiting += _handed_out(thing, names)
    return {kind for kind in seen if inspect.isclass(kind) and is_value(kind)}
