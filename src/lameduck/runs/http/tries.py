"""The tries of one write that are made beneath an adapter, which sees them as one request."""

from lameduck.core.responses.lost import is_lost
from lameduck.errors import Refused
from lameduck.runs.http.replies import Disguise, Reply
from lameduck.runs.http.request import NO_EFFECT, GuardedRequest, HeldBack


class Tries:
    def __init__(self, exchange: GuardedRequest, disguise: Disguise) -> None:
        self.exchange, self._disguise = exchange, disguise
        self.earlier: Reply | None = None
        """What the last try met, if it may have had an effect."""

    def leaving(self) -> None:
        """Raises for a try that could make the write happen twice."""
        if earlier := self.earlier:
            lost = earlier.status is None or is_lost(earlier.status)
            if lost and not self.exchange.may_be_resent:
                raise self.exchange.repeat_refusal(self._disguise, earlier)
            self.exchange.repeated()
        self.earlier = Reply(None)

    def held_back(self, late: HeldBack) -> Refused:
        if self.earlier:
            self.exchange.repeated()
        return self.exchange.held_back(late, self._disguise)

    def answered(self, status: int) -> None:
        self.earlier = None if status in NO_EFFECT else Reply(status)
