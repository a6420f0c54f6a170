"""The callers of one listening proxy. Each has a gate of its own, and they share nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lameduck.proxy.client import ProxiedClient
from lameduck.proxy.exchange import Exchange
from lameduck.wire.background import Background
from lameduck.wire.frames import RequestId
from lameduck.wire.http.endpoint import Answer

MAX_IDLE_CALLERS = 1000
_IDLE = 3600
_MAX_CALLS = 1000


class Caller:
    def __init__(self, client: ProxiedClient) -> None:
        self.client = client
        self.visits = 0
        # The server's last demand for another credential, by tool.
        self.challenges: dict[str | None, Answer] = {}
        # A legacy call is cancelled by, and may be answered on, another request of its session.
        self.calls: dict[tuple[str, RequestId], Exchange] = {}
        # With no session, several clients may be using one id.
        self.sessionless: dict[Exchange, RequestId] = {}

    def expect(self, session: str, request_id: RequestId, exchange: Exchange) -> None:
        if session:
            self.calls[session, request_id] = exchange
        else:
            self.sessionless[exchange] = request_id
        if len(self.calls) > _MAX_CALLS:
            del self.calls[next(iter(self.calls))]

    def cancel(self, session: str, request_id: RequestId, *, meant: bool) -> bool:
        """False if the call that is meant may be elsewhere, or may have just been answered."""
        if exchange := self.calls.get((session, request_id)):
            exchange.cancel(meant=meant)
            return True
        for exchange, its_id in self.sessionless.items():
            exchange.may_be_cancelled |= not session and its_id == request_id
        self.client.cancelled_late(request_id)
        return False


class Callers:
    """Forgetting an idle caller loses nothing: what must last is in the store."""

    def __init__(self, client_for: Callable[[str], ProxiedClient]) -> None:
        self.background = Background()
        self._client_for = client_for
        self._known: dict[str, Caller] = {}
        self._idle_since: dict[str, float] = {}

    @contextmanager
    def visiting(self, name: str) -> Iterator[Caller]:
        if name not in self._known:
            self._known[name] = Caller(self._client_for(name))
        caller = self._known[name]
        self._idle_since.pop(name, None)
        caller.visits += 1
        try:
            yield caller
        finally:
            caller.visits -= 1
            if not caller.visits:
                self._idle_since[name] = time.monotonic()
                self._forget_idle()

    async def close(self) -> None:
        await self.background.finish()
        for caller in self._known.values():
            await caller.client.close()

    def _forget_idle(self) -> None:
        name, since = next(iter(self._idle_since.items()))
        if len(self._idle_since) > MAX_IDLE_CALLERS or time.monotonic() - since > _IDLE:
            del self._idle_since[name]
            self.background.spawn(self._known.pop(name).client.close())
