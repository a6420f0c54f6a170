"""The one line that guards a client."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TypeVar

from lameduck.api.guard import Guard
from lameduck.api.settings import find_settings
from lameduck.core import checks
from lameduck.core.responses import Rule
from lameduck.http import for_httpx, for_requests
from lameduck.http.attachment import Attachment
from lameduck.runs import admission
from lameduck.runs.http.client import Client
from lameduck.runs.http.unseen.watching import watch

# Not in `guarded`, which a tool may call after it has had an effect.
admission.write_watchers.append(watch)

C = TypeVar("C")

_ADAPTERS = {
    ("aiohttp", "ClientSession"): "for_aiohttp",
    ("boto3", "ServiceResource"): "sdks.for_boto",
    ("botocore", "BaseClient"): "sdks.for_boto",
    ("github", "Github"): "sdks.for_github",
    ("github", "GithubIntegration"): "sdks.for_github",
    ("google", "AsyncClient"): "sdks.for_genai",
    ("google", "Client"): "sdks.for_genai",
    ("google_auth_httplib2", "AuthorizedHttp"): "sdks.for_google_api",
    ("googleapiclient", "Resource"): "sdks.for_google_api",
    ("slack_sdk", "AsyncBaseClient"): "sdks.for_slack",
    ("slack_sdk", "BaseClient"): "sdks.for_slack",
    ("stripe", "StripeClient"): "sdks.for_stripe",
}
"""By package and class, so that nothing is imported for a library that is not used."""


def guarded(
    client: C,
    guard: Guard | None = None,
    capability: str | None = None,
    *,
    rules: Iterable[Rule] = (),
) -> C:
    """Guard an HTTP client or a vendor's, and return it.

    It takes httpx, httpx2, requests, aiohttp, OpenAI, Anthropic, Stripe, slack_sdk, boto3,
    PyGithub, and Google's API and GenAI clients.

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
    link = Attachment(shared, guard)
    # OpenAI's and Anthropic's keep theirs there. An OAuth session has something else by that name.
    inner = client if _is_plain(client) else getattr(client, "_client", client)
    if adapter := _adapter_for(client):
        import_module(f"lameduck.http.{adapter}").attach(client, link)
    elif library := for_httpx.library_of(inner):
        if link.claim(inner):
            for_httpx.attach(inner, library, link)
    elif _is_plain(inner):
        if link.claim(inner):
            for_requests.attach(inner, link)
    else:
        raise TypeError(
            f"{type(client).__name__} cannot be guarded. Pass a client of httpx, httpx2, requests, "
            "aiohttp, OpenAI, Anthropic, Stripe, slack_sdk, boto3 or PyGithub, or Google's API or "
            "GenAI client."
        )
    return client


def _is_plain(client: object) -> bool:
    """Whether it is a client of httpx or a session of requests."""
    session = getattr(sys.modules.get("requests"), "Session", ())
    return bool(for_httpx.library_of(client)) or isinstance(client, session)


def _adapter_for(client: object) -> str | None:
    if client is sys.modules.get("stripe", ...):
        return _ADAPTERS["stripe", "StripeClient"]
    names = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(client).__mro__)
    found = next(filter(None, map(_ADAPTERS.get, names)), None)
    # Many of Google's libraries have a `Client`.
    return None if found == "sdks.for_genai" and not hasattr(client, "_api_client") else found
