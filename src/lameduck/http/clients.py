"""The one line that guards a client."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from lameduck.api.guard import Guard
from lameduck.api.settings import find_settings
from lameduck.core import checks
from lameduck.core.responses import Rule
from lameduck.http import for_httpx, for_requests
from lameduck.http.attachment import Attachment
from lameduck.runs.http.client import Client

C = TypeVar("C")

_MARK = "_lameduck_link"


def guarded(
    client: C,
    guard: Guard | None = None,
    capability: str | None = None,
    *,
    rules: Iterable[Rule] = (),
) -> C:
    """Guard an httpx, httpx2 or requests client, or an OpenAI or Anthropic one, and return it.

    Each response updates the standing of ``capability``: by default that of the step being called,
    else the host. A request that is known to be in vain raises `Refused` and is not sent. With no
    ``guard``, it is the step's, else a default one. ``rules`` are as in `read_response`.
    """
    if not isinstance(guard, Guard | None):
        raise TypeError(f"guard must be a lameduck.Guard, not {guard!r:.80}. Try capability=.")
    if capability is not None:
        checks.name(capability, "capability")
    settings = find_settings()
    shared = Client(capability, (*rules, *(settings.responses if settings else ())))
    inner = getattr(client, "_client", client)  # where those SDKs keep theirs
    if link := vars(inner).get(_MARK) if hasattr(inner, "__dict__") else None:
        link.client, link.guard = shared, guard
        return client
    link = Attachment(shared, guard)
    libraries = [sys.modules[name] for name in ("httpx", "httpx2") if name in sys.modules]
    ours = [one for one in libraries if isinstance(inner, one.Client | one.AsyncClient)]
    if ours:
        for_httpx.attach(inner, ours[0], link)
    elif "requests" in sys.modules and isinstance(inner, sys.modules["requests"].Session):
        for_requests.attach(inner, link)
    else:
        raise TypeError(
            f"{type(client).__name__} cannot be guarded. Pass an httpx or httpx2 client, a "
            "requests.Session, or an OpenAI or Anthropic client."
        )
    setattr(inner, _MARK, link)
    return client
