"""What the kind of an exception shows. Classes are known by name, so no library is imported."""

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
_DEEPEST_CAUSE = 16


def is_pause(error: BaseException | None) -> bool:
    """A framework stops to ask someone, and will run the same code again with the answer."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_pause, error.exceptions))
    kinds = type(error).__mro__
    return any((kind.__module__.partition(".")[0], kind.__name__) in _PAUSES for kind in kinds)


def is_cancellation(error: BaseException) -> bool:
    return type(error).__name__ == "CancelledError" and not isinstance(error, Exception)


def lost_its_answer(error: BaseException | None, depth: int = 0) -> bool:
    """It is a timeout, a reset or a 5xx, or was raised from one."""
    if error is None or depth > _DEEPEST_CAUSE:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(lost_its_answer(one, depth + 1) for one in error.exceptions)
    if any(word in kind.__name__ for kind in type(error).__mro__ for word in _LOST):
        return True
    for holder in (error, vars(error).get("response")):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int) and 500 <= status < 600:
            return True
    return lost_its_answer(error.__cause__, depth + 1)
