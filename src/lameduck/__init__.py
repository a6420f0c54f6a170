"""Keeps an agent's unfinished work safe when a tool is retired, revoked, rationed or changed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lameduck import http as http
    from lameduck import langchain as langchain
    from lameduck import mcp as mcp
    from lameduck import notices as notices
    from lameduck import openai_agents as openai_agents
    from lameduck import pydantic_ai as pydantic_ai
    from lameduck import temporal as temporal
    from lameduck import testing as testing
    from lameduck import types as types
    from lameduck import web as web
    from lameduck.api.guard import Guard
    from lameduck.api.lifecycle import AsyncLifecycle, Lifecycle
    from lameduck.api.run import AsyncRun, Run, current_step
    from lameduck.capabilities.tools import tool
    from lameduck.core.assess import assess
    from lameduck.core.codes import Code
    from lameduck.core.drafts.draft import Draft
    from lameduck.core.handoff import Handoff
    from lameduck.core.leases import Lease
    from lameduck.core.policy import Policy
    from lameduck.core.standing import Standing
    from lameduck.core.verdict import Action, DeprecationVerdict, DowngradeVerdict, Verdict
    from lameduck.errors import LameduckError, Lost, NothingHappened, Parked, Refused, StoreError
    from lameduck.operator.operator import Operator

__all__ = [
    "Action",
    "AsyncLifecycle",
    "AsyncRun",
    "Code",
    "DeprecationVerdict",
    "DowngradeVerdict",
    "Draft",
    "Guard",
    "Handoff",
    "LameduckError",
    "Lease",
    "Lifecycle",
    "Lost",
    "NothingHappened",
    "Operator",
    "Parked",
    "Policy",
    "Refused",
    "Run",
    "Standing",
    "StoreError",
    "Verdict",
    "assess",
    "current_step",
    "tool",
]

# Each name is imported when it is first used, so that a command pays only for what it needs.
_HOMES = {
    "api.guard": "Guard",
    "api.lifecycle": "AsyncLifecycle Lifecycle",
    "operator.operator": "Operator",
    "api.run": "AsyncRun Run current_step",
    "core.assess": "assess",
    "core.codes": "Code",
    "core.drafts.draft": "Draft",
    "core.handoff": "Handoff",
    "core.leases": "Lease",
    "core.policy": "Policy",
    "core.standing": "Standing",
    "core.verdict": "Action DeprecationVerdict DowngradeVerdict Verdict",
    "errors": "LameduckError Lost NothingHappened Parked Refused StoreError",
    "capabilities.tools": "tool",
}
_MODULES = {
    *("http", "mcp", "notices", "temporal", "testing", "types", "web"),
    *("langchain", "openai_agents", "pydantic_ai"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"lameduck.{home}"), name))
        if name in _MODULES:
            return import_module(f"lameduck.{name}")
        raise AttributeError(f"module 'lameduck' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
