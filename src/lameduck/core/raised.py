"""What the kind of an exception shows. Classes are known by name, so no library is imported."""

from collections.abc import Iterator

_PAUSES = {
    ("langgraph", "GraphInterrupt"),
    ("pydantic_ai", "ApprovalRequired"),
    ("pydantic_ai", "CallDeferred"),
    ("crewai", "HumanFeedbackPending"),
    ("workflows", "WaitingForEvent"),  # LlamaIndex
    ("strands", "InterruptException"),
    ("mcp", "UrlElicitationRequiredError"),
}
"""By package and class."""
_LOST = ("Timeout", "Connection", "Disconnect", "Transport", "IncompleteRead", "DeadlineExceeded")
_UNCONNECTED = frozenset(
    {"ConnectionRefusedError", "gaierror", "NewConnectionError", "ConnectTimeoutError"}
    | {"ConnectError", "ConnectTimeout", "EndpointConnectionError"}
    | {"ClientConnectorError", "ConnectionTimeoutError"}
)
_STATUS = ("status_code", "status", "http_status")
_DEEPEST_CAUSE = 16


def is_pause(error: BaseException | None) -> bool:
    """A framework stops to ask someone, and will run the same code again with the answer."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_pause, error.exceptions))
    kinds = type(error).__mro__
    return any((kind.__module__.partition(".")[0], kind.__name__) in _PAUSES for kind in kinds)


def is_cancellation(error: BaseException) -> bool:
    return type(error).__name__ == "CancelledError" and not isinstance(error, Exception)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.__cause__


def never_connected(error: BaseException) -> bool:
    """The one try that raised it got no connection."""
    for one in causes(error):
        # urllib keeps the cause as `reason`, and requests keeps urllib3's error as an argument.
        holders = (one, *one.args[:1])
        for found in (one, *(getattr(holder, "reason", None) for holder in holders)):
            if any(kind.__name__ in _UNCONNECTED for kind in type(found).__mro__):
                return True
    return False


def lost_its_answer(error: BaseException | None, depth: int = 0) -> bool:
    """It is a timeout, a reset or a 5xx, or was raised from one."""
    if error is None or depth > _DEEPEST_CAUSE:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(lost_its_answer(one, depth + 1) for one in error.exceptions)
    if any(word in kind.__name__ for kind in type(error).__mro__ for word in _LOST):
        return True
    response = vars(error).get("response")
    about = response.get("ResponseMetadata") if isinstance(response, dict) else None  # AWS's
    statuses = [getattr(holder, name, None) for holder in (error, response) for name in _STATUS]
    for status in (*statuses, about.get("HTTPStatusCode") if isinstance(about, dict) else None):
        if isinstance(status, int) and 500 <= status < 600:
            return True
    return lost_its_answer(error.__cause__, depth + 1)
