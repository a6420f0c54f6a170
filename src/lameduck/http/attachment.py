"""What the adapters of all client libraries share.

For each request that reaches the wire, an adapter:

1. gets an exchange from `Attachment.begin`, and drives `exchange.admit(disguise)`, which raises if
   the request is held back. `refusals.also` makes the error that the disguise returns;
2. keeps retries beneath it from resending, unless `exchange.may_be_resent`;
3. drives `exchange.confirm()` as a write leaves, if its library may have kept it waiting;
4. says how it ended: `exchange.held_back(...)`, `exchange.unsent(error)`, `exchange.lost()`, or
   `conclude`. `sending` does the first three.
"""

import logging
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from weakref import WeakSet

from lameduck.api.guard import Guard
from lameduck.capabilities.access import Access
from lameduck.core.raised import causes, never_connected
from lameduck.core.responses.events import ErrorEvent
from lameduck.core.responses.headers import Pairs
from lameduck.core.responses.requests import HttpRequest, Part
from lameduck.effects.flow import Flow
from lameduck.errors import StoreError
from lameduck.runs import admission
from lameduck.runs.http.client import Client
from lameduck.runs.http.replies import Disguise
from lameduck.runs.http.request import GuardedRequest, HeldBack
from lameduck.runs.http.unseen.noting import running_step

LARGEST_ERROR = 64 * 1024
"""The bytes of an error's body that are looked at before the caller has them."""
READ = "QUERY"
"""The method to `begin` with for a read that an SDK sends as a POST."""
_MARK = "_lameduck_link"


class Attachment:
    """Between one client and its guard."""

    def __init__(self, client: Client, guard: Guard | None) -> None:
        self.client, self.guard = client, guard
        self._earlier: WeakSet[Access] = WeakSet()
        """Of the other guards that it was given, as when tenants share a client."""
        self.disguise: Disguise | None = None
        """The errors of the SDK that the client belongs to, in place of its library's."""

    def claim(self, holder: object) -> bool:
        """Returns whether it has yet to be hooked. One that is hooked gets this guard instead."""
        earlier = vars(holder).get(_MARK)
        if earlier is None:
            vars(holder)[_MARK] = self
        else:
            if earlier.guard:
                earlier._earlier.add(earlier.guard._access)
            earlier.client, earlier.guard = self.client, self.guard
            earlier.disguise = self.disguise or earlier.disguise
        return earlier is None

    @cached_property
    def _default(self) -> Guard:
        return Guard()

    def _speaks_for(self, access: Access) -> bool:
        return self.guard is None or self.guard._access is access or access in self._earlier

    def begin(self, method: str, host: str, describe: Callable[[], HttpRequest]) -> GuardedRequest:
        call = admission.current() or running_step()
        if call and self._speaks_for(call.session.access):
            access, policy = call.session.access, call.session.plan.policy
        else:
            guard = self.guard or self._default
            access, policy = guard._access, guard.policy
        return GuardedRequest(self.client, access, policy, call, method, host, describe)


def part_of(name: str, filename: str | None, content: object) -> Part:
    if isinstance(content, BytesIO) and not content.closed:
        content = content.getvalue()
    elif isinstance(content, str):
        content = content.encode(errors="replace")
    return Part(name, filename, content if isinstance(content, bytes) else None)


@contextmanager
def sending(
    exchange: GuardedRequest, disguise: Disguise, may_have_left: Callable[[], bool] | None = None
) -> Iterator[None]:
    """Around one try. If that raises, it says whether the request was unsent or is lost."""
    try:
        yield
    except BaseException as error:
        for cause in causes(error):
            if isinstance(cause, HeldBack):
                raise exchange.held_back(cause, disguise) from None
        if not may_have_left() if may_have_left else never_connected(error):
            exchange.unsent(error)
        else:
            exchange.lost()
        raise


def conclude(
    exchange: GuardedRequest,
    status: int,
    pairs: Pairs,
    headers: object,
    body: bytes,
) -> Flow[bool]:
    """Learn from a response. Returns whether its library should be kept from trying again.

    ``headers`` is the object that the library's error will carry, and ``pairs`` are its fields.
    """
    in_vain = yield from _recording(exchange.conclude(headers, status, pairs, body))
    if in_vain and status >= 400 and isinstance(headers, MutableMapping):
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
