"""What can go wrong with a service in a drill: how it then answers, and what it would announce."""

from collections import deque
from dataclasses import dataclass, field

from lameduck.core.codes import Code
from lameduck.core.standing import Standing
from lameduck.core.times import MINUTE, SECOND, moment
from lameduck.errors import Lost, NothingHappened


class Killed(BaseException):
    """In a drill, the process has died. Catch it outside the run, and go on as its restart."""


@dataclass(kw_only=True, eq=False)
class Fault:
    capability: str
    spared: int
    """Calls that still come before it."""
    announced: bool = False
    began: int = 0

    def standing(self, now: int) -> Standing | None:
        """What a probe would see, and a notice say."""
        return None

    def refusal(self, now: int) -> NothingHappened | None:
        """Asked once for each call that arrives."""
        return None


@dataclass(kw_only=True, eq=False)
class Loss(Fault):
    code: Code
    reason: str

    def standing(self, now: int) -> Standing:
        return Standing(granted=False, loss=self.code, reason=self.reason)

    def refusal(self, now: int) -> Lost:
        return Lost(self.code, self.reason)


@dataclass(kw_only=True, eq=False)
class Sunsetting(Fault):
    after: int
    successor: str | None

    def standing(self, now: int) -> Standing | None:
        if self.announced:
            return Standing(deadline=moment(self.began + self.after), successor=self.successor)
        gone = now >= self.began + self.after
        return Standing(granted=False, loss=Code.TOOL_WITHDRAWN) if gone else None

    def refusal(self, now: int) -> Lost | None:
        if now < self.began + self.after:
            return None
        code = Code.TOOL_RETIRED if self.announced else Code.TOOL_WITHDRAWN
        return Lost(code, successor=self.successor)


@dataclass(kw_only=True, eq=False)
class Cut(Fault):
    calls: int
    per: int | None
    made: deque[int] = field(default_factory=deque)

    def _left(self, now: int) -> int:
        while self.per and self.made and self.made[0] + self.per <= now:
            self.made.popleft()
        return self.calls - len(self.made)

    def standing(self, now: int) -> Standing:
        if self.per and self.calls:
            return Standing(limit=self.calls, per=self.per / SECOND)
        return Standing(remaining=self._left(now))

    def refusal(self, now: int) -> Lost | None:
        if self._left(now):
            self.made.append(now)
            return None
        if not (self.per and self.made):
            return Lost(Code.QUOTA_EXHAUSTED)
        code = Code.RATE_LIMITED if self.per <= MINUTE else Code.QUOTA_EXHAUSTED
        return Lost(code, retry_after=(self.made[0] + self.per - now) / SECOND)


@dataclass(kw_only=True, eq=False)
class Throttling(Fault):
    lasts: int
    first_met: int | None = None

    def left(self, now: int) -> int:
        """It lasts from the first call that meets it."""
        self.first_met = self.first_met or now
        return max(self.first_met + self.lasts - now, 0)

    def refusal(self, now: int) -> NothingHappened | None:
        left = self.left(now)
        return Lost(Code.RATE_LIMITED, retry_after=left / SECOND) if left else None


@dataclass(kw_only=True, eq=False)
class Outage(Throttling):
    def refusal(self, now: int) -> NothingHappened | None:
        if not self.left(now):
            return None
        refusal = NothingHappened(f"{self.capability} cannot be reached (a fault of the drill).")
        refusal.__cause__ = ConnectionRefusedError()
        return refusal


@dataclass(kw_only=True, eq=False)
class LostAnswer(Fault):
    happened: bool
    kills: bool = False
