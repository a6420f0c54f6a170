"""Whose an effect is, and whether it counts."""

import sys
from contextvars import ContextVar
from traceback import walk_stack

from lameduck.effects import blocks
from lameduck.runs.admission import Admitted, Unseen

HARMLESS = (
    # Logs and traces.
    "logging.",
    "loguru.",
    "opentelemetry.exporter.",
    "sentry_sdk.transport.",
    "structlog.",
    # Finding out about the machine, as SDKs do for their User-Agent.
    "ctypes.util.",
    "distro.",
    "platform.",
    "uuid.",
    # Getting a token.
    "azure.identity.",
    "botocore.credentials.",
    "botocore.tokens.",
    "google.auth._cloud_sdk.",
    "google.oauth2.",
    "msal.",
    "msal_extensions.",
    "oauth2client.",
    # Caches and locks.
    "cachecontrol.caches.",
    "diskcache.",
    "django.core.cache.",
    "filelock.",
    "googleapiclient.discovery_cache.",
    "hishel.",
    "joblib._store_backends.",
    "requests_cache.",
    "tiktoken.",
    # The store of a run inside the step.
    "lameduck.store.",
)


class GuardedSend:
    """Open while a guarded request is under way. What is sent meanwhile is that request."""

    def __init__(self) -> None:
        self.is_open = True
        _under_way.set(self)


_under_way: ContextVar[GuardedSend | None] = ContextVar("lameduck.under_way", default=None)


def running_step() -> Admitted | None:
    """The running step that this code is part of, or that handed it its work."""
    call = blocks.step_served()
    return call if isinstance(call, Admitted) and call.is_under_way else None


def blank() -> Unseen | None:
    """Where to note an effect, unless there is one already or a guarded request is making it."""
    call = running_step()
    if call is None or call.unseen is None or call.unseen.effect:
        return None
    under_way = _under_way.get()
    return None if under_way and under_way.is_open else call.unseen


def is_inside(*packages: str) -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    return any(f"{module}.".startswith(packages) for module in modules)


def is_harmless() -> bool:
    return is_inside(*HARMLESS)


def note(unseen: Unseen, effect: str) -> None:
    if not is_harmless():
        unseen.effect = effect
