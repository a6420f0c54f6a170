"""What the adapters of all client libraries share.

For each request that reaches the wire, an adapter:

1. gets an exchange from `Attachment.begin`, and drives `exchange.admit(disguise)`, which raises if
   the request is held back. `refusals.also` makes the error that the disguise returns;
2. keeps retries beneath it from resending, unless `exchange.may_be_resent`;
3. says how it ended: `exchange.unsent(error)`, `exchange.lost()`, or `conclude`.
"""

import logging
from collections.abc import Callable, MutableMapping
from functools import cached_property

from lameduck.api.guard import Guard
from lameduck.core.responses.events import ErrorEvent
from lameduck.core.responses.headers import Pairs
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.flow import Flow
from lameduck.errors import StoreError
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


def conclude(
    exchange: GuardedRequest,
    status: int,
    pairs: Pairs,
    headers: MutableMapping[str, str],
    body: bytes,
) -> Flow[bool]:
    """Learn from a response. Returns whether its library should be kept from trying again.

    ``headers`` is the object that the library's error will carry, and ``pairs`` are its fields.
    """
    in_vain = yield from _recording(exchange.conclude(headers, status, pairs, body))
    if in_vain and status >= 400:
        headers["x-should-retry"] = "false"  # the OpenAI and Anthropic SDKs obey this
    return in_vain


def interrupted(exchange: GuardedRequest, headers: object, event: ErrorEvent) -> Flow[bool]:
    """Learn from the error that an `EventWatch` found in a concluded response."""
    return _recording(exchange.interrupted(headers, event))


def _recording(learning: Flow[bool]) -> Flow[bool]:
    try:
        return (yield from learning)
    except StoreError as error:
        # The request has been made, and its response is the caller's whatever becomes of the store.
        logging.getLogger("lameduck").warning("A response was not recorded. %s", error)
        return False
