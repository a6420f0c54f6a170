"""The exceptions that cross the API."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from lameduck.core.codes import LOSSES, Code
from lameduck.core.times import Span, span

if TYPE_CHECKING:
    from lameduck.core.handoff import Handoff


class LameduckError(Exception):
    """The base of the errors that Lameduck raises."""


class StoreError(LameduckError):
    """The store cannot be opened, read or written. A write that needed it was not sent."""


class SettingsError(ValueError):
    """The settings cannot be used as they are written."""


class Refused(LameduckError):
    """One call was not made. ``code`` says why, and the message says what to do next."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        successor: str | None = None,
        retry_at: datetime | None = None,
        result: Any = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.successor = successor
        self.retry_at = retry_at
        self.result = result
        """With ALREADY_COMPLETED, the first result."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Parked(Refused):
    """The run stopped at a safe point. ``handoff`` is committed, and the run can be resumed."""

    def __init__(self, handoff: "Handoff") -> None:
        super().__init__(handoff.code, handoff.reason)
        self.revise(handoff)

    def revise(self, handoff: "Handoff") -> None:
        """Take the later handoff that an undo, or a call that was in flight, led to."""
        self.args, self.handoff = (handoff,), handoff
        self.code, self.message = handoff.code, handoff.reason
        self.successor, self.retry_at = handoff.successor, handoff.retry_at


class NothingHappened(Exception):
    """Raise this from a tool that failed and is sure that it had no effect."""


class Lost(NothingHappened):
    """Raise this from a tool that was refused, to say what was lost: ``Lost("DENIED", "why")``.

    The run waits out a short ``RATE_LIMITED``. Any other loss is remembered and parks the run.
    """

    def __init__(
        self,
        code: str,
        reason: str | None = None,
        *,
        retry_after: Span | None = None,
        successor: str | None = None,
    ) -> None:
        if code not in LOSSES:
            raise ValueError(f"{code!r} is not a loss. Use one of {', '.join(LOSSES)}.")
        super().__init__(code, reason)
        self.code = Code(code)
        self.reason = reason
        self.retry_after = None if retry_after is None else span(retry_after, "retry_after")
        """In microseconds."""
        self.successor = successor

    def __str__(self) -> str:
        return f"{self.code}: {self.reason}" if self.reason else self.code
