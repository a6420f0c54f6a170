"""Why work was stopped or refused."""

from enum import StrEnum


class Code(StrEnum):
    """The ``.code`` of a refusal on the agent's side. Each member equals its name as a string."""

    HANDOFF_REQUIRED = "HANDOFF_REQUIRED"
    DEPRECATED = "DEPRECATED"
    TOOL_RETIRED = "TOOL_RETIRED"
    TOOL_WITHDRAWN = "TOOL_WITHDRAWN"
    DENIED = "DENIED"
    CREDENTIAL_EXPIRED = "CREDENTIAL_EXPIRED"
    QUOTA_EXHAUSTED = "QUOTA_EXHAUSTED"
    RATE_LIMITED = "RATE_LIMITED"
    CONTRACT_CHANGED = "CONTRACT_CHANGED"
    UNAVAILABLE = "UNAVAILABLE"
    NO_MONITORING = "NO_MONITORING"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    GROUP_INCOMPLETE = "GROUP_INCOMPLETE"
    INTERRUPTED = "INTERRUPTED"
    STEP_MISMATCH = "STEP_MISMATCH"
    RESULT_UNAVAILABLE = "RESULT_UNAVAILABLE"
    NOT_A_STEP = "NOT_A_STEP"
    OTHER_CALLER = "OTHER_CALLER"
    PAUSED = "PAUSED"
    RUN_BUSY = "RUN_BUSY"
    RUN_CLOSED = "RUN_CLOSED"
    NOT_FOUND = "NOT_FOUND"
    OUT_OF_DATE = "OUT_OF_DATE"


LOSSES = {
    Code.TOOL_RETIRED: "is retired",
    Code.TOOL_WITHDRAWN: "was withdrawn without notice",
    Code.DENIED: "is denied",
    Code.CREDENTIAL_EXPIRED: "has an expired credential",
    Code.QUOTA_EXHAUSTED: "has no quota left",
    Code.RATE_LIMITED: "is rate limited",
    Code.CONTRACT_CHANGED: "changed its contract",
    Code.DEPRECATED: "is closed to new work",
}
"""The ways to lose a capability, each with the words that follow its name in a message."""
