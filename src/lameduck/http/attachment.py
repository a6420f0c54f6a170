"""What the adapters of all client libraries share."""

import logging
import sys
from collections.abc import Callable, MutableMapping
from functools import cache, cached_property

from lameduck.api.guard import Guard
from lameduck.core.responses.headers import Pairs
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.flow import Flow
from lameduck.errors import Refused, StoreError
from lameduck.runs import admission
from lameduck.runs.http.client import Client
from lameduck.runs.http.request import GuardedRequest

LARGEST_ERROR = 64 * 1024
"""The bytes of an error's body that are looked at before the caller has them."""


class Attachment:
    """Between one client and its guard."""

    def __init__(self, client: Client, guard: Guard | None) -> None:
        self.client, self.guard = client, guard

    @cached_property
    def _default(self) -> Guard:
        return Guard()

    def begin(self, method: str, host: str, describe: Callable[[], HttpRequest]) -> GuardedRequest:
        call = admission.current()
        if call and (self.guard is None or self.guard._access is call.session.access):
            access, policy = call.session.access, call.session.plan.policy
        else:
            guard = self.guard or self._default
            access, policy = guard._access, guard.policy
        return GuardedRequest(self.client, access, policy, call, method, host, describe)


def admit(exchange: GuardedRequest, describe: Callable[[], HttpRequest]) -> Flow[None]:
    return exchange.admit(lambda: _refusal_for(describe()))


def conclude(
    exchange: GuardedRequest,
    status: int,
    pairs: Pairs,
    headers: MutableMapping[str, str],
    body: bytes,
) -> Flow[None]:
    try:
        in_vain = yield from exchange.conclude(headers, status, pairs, body)
    except StoreError as error:
        # The request has been made, and its response is the caller's whatever becomes of the store.
        logging.getLogger("lameduck").warning("A response was not recorded. %s", error)
        return
    if in_vain and status >= 400:
        headers["x-should-retry"] = "false"  # the OpenAI and Anthropic SDKs obey this


def _refusal_for(request: HttpRequest) -> type[Refused]:
    """An SDK may take a foreign error for a lost connection and retry, but passes on its own."""
    agent = next((v for name, v in request.headers if name.lower() == "user-agent"), "")
    for sdk in ("Anthropic", "OpenAI"):
        if sdk in agent and (base := getattr(sys.modules.get(sdk.lower()), f"{sdk}Error", None)):
            return _also(base)
    return Refused


@cache
def _also(base: type[Exception]) -> type[Refused]:
    def reduce(self: Refused) -> object:
        return Refused, self.args, vars(self)

    return type("Refused", (Refused, base), {"__module__": "lameduck", "__reduce__": reduce})
