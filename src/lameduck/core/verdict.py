"""The question, and the answer: does what is left of the work fit in what is left of its tools?"""

import shlex
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from lameduck.core.codes import Code
from lameduck.core.evidence import Evidence
from lameduck.core.standing import Source
from lameduck.core.times import show_time

RULE_VERSION = 1


class Action(StrEnum):
    """What to do about a verdict, from the mildest to the gravest."""

    PROCEED = "proceed"
    WAIT = "wait"
    HAND_OFF = "hand_off"
    HALT = "halt"


class DeprecationVerdict(StrEnum):
    """Whether the work ends before a capability does."""

    NO_DEPRECATION = "NO_DEPRECATION"
    CAN_COMPLETE = "CAN_COMPLETE"
    HANDOFF_REQUIRED = "HANDOFF_REQUIRED"
    DEPRECATION_IMMINENT = "DEPRECATION_IMMINENT"
    RETIRED = "RETIRED"


class DowngradeVerdict(StrEnum):
    """Whether something was lost, and whether anyone said so."""

    CAPABILITIES_STABLE = "CAPABILITIES_STABLE"
    NOTIFICATION_RECEIVED = "NOTIFICATION_RECEIVED"
    DOWNGRADE_DETECTED = "DOWNGRADE_DETECTED"
    NO_MONITORING = "NO_MONITORING"


class Topic(StrEnum):
    SCHEDULE = "schedule"
    LOSS = "loss"
    QUOTA = "quota"
    MONITORING = "monitoring"
    LEASE = "lease"
    RUN = "run"


class Need(Struct):
    """One capability's part in the question."""

    capability: str
    evidence: Sequence[Evidence] = ()
    left: int = 0
    undo: int = 0
    in_flight: int = 0
    reserved: int = 0
    """Other runs' unspent needs."""
    depends: bool = False
    """The run was admitted to this capability before any cutoff."""
    answered: int | None = None
    """When a call last got an answer."""
    probe_failure: str | None = None
    promised: int = 0
    """Calls that open leases may still make against an operator's quota."""
    best_effort: bool = False
    """A group needs it, and has no lease on it."""


class Finding(Struct, frozen=True, omit_defaults=True):
    """One fact behind a verdict, and what it alone calls for."""

    capability: str | None
    topic: Topic
    action: Action
    code: Code | None
    message: str
    source: str | None = None
    cutoff: datetime | None = None
    deadline: datetime | None = None
    successor: str | None = None
    retry_at: datetime | None = None
    calls: int | None = None
    """How many did not fit in a quota."""


_GRAVITY = {action: rank for rank, action in enumerate(Action)}
_MOST_NAMED = 10
_MENDABLE = (Code.DENIED, Code.CREDENTIAL_EXPIRED)
_NEXT = {
    Code.HANDOFF_REQUIRED: "Hand the rest off, or plan less.",
    Code.DEPRECATED: "Do not start new work on it.",
    Code.DENIED: "Do not retry. Ask for access, then resume.",
    Code.CREDENTIAL_EXPIRED: "Renew the credential, then resume.",
    Code.QUOTA_EXHAUSTED: "Resume when there is more quota, or plan less.",
    Code.RATE_LIMITED: "Resume when the limit has passed.",
    Code.NO_MONITORING: "Mend or add the probe, then resume.",
    Code.CONTRACT_CHANGED: "Check the call against the new contract, then resume.",
    Code.TOOL_RETIRED: "Do not retry.",
    Code.TOOL_WITHDRAWN: "Do not retry.",
}


class Verdict(Struct, frozen=True):
    """The action, and every finding behind it, the gravest first."""

    action: Action
    findings: tuple[Finding, ...]
    deprecation: dict[str, DeprecationVerdict]
    downgrade: dict[str, DowngradeVerdict]

    @classmethod
    def of(
        cls,
        findings: list[Finding],
        deprecation: dict[str, DeprecationVerdict] | None = None,
        downgrade: dict[str, DowngradeVerdict] | None = None,
    ) -> "Verdict":
        if len(findings) > 1:
            findings = sorted(findings, key=lambda finding: -_GRAVITY[finding.action])
        action = findings[0].action if findings else Action.PROCEED
        return cls(action, tuple(findings), deprecation or {}, downgrade or {})

    @property
    def stops(self) -> bool:
        return self.action is Action.HAND_OFF or self.action is Action.HALT

    @property
    def reasons(self) -> list[Finding]:
        """The findings that keep the work from going on now."""
        mild = (Action.PROCEED, Action.WAIT) if self.stops else (Action.PROCEED,)
        return [finding for finding in self.findings if finding.action not in mild]

    @property
    def code(self) -> Code | None:
        return None if self.action is Action.PROCEED else self.findings[0].code

    @property
    def successor(self) -> str | None:
        stopped = {finding.capability for finding in self.reasons}
        named = (one.successor for one in self.findings if not stopped or one.capability in stopped)
        return next(filter(None, named), None)

    @property
    def retry_at(self) -> datetime | None:
        """When every reason may have passed. None if waiting will not help."""
        times = [finding.retry_at for finding in self.reasons]
        return max(filter(None, times)) if times and all(times) else None

    @property
    def directive(self) -> str:
        """What happened and what to do, for a person or a model."""
        reasons = self.reasons or self.findings
        said = _sentences(reasons)
        if len(said) > 5:
            said[5:] = [f"There are {len(said) - 5} more findings."]
        if not self.stops:
            return " ".join([*said, "Wait, then go on." if self.code else "Go on."])
        if self.code in _NEXT:
            said.append(_NEXT[self.code])
        if self.successor:
            said.append(f"Use {self.successor} instead.")
        elif self.code in _MENDABLE and self.retry_at and _only_met(reasons):
            when, name = show_time(self.retry_at), shlex.quote(reasons[0].capability or "")
            said.append(
                f"It is held until {when}, unless an operator runs `lameduck restore {name}`."
            )
        return " ".join(said)


def _sentences(findings: Sequence[Finding]) -> list[str]:
    """What several capabilities have in common is said once."""
    alike: dict[str, dict[str, Finding]] = {}
    for one in findings:
        form = one.message.replace(one.capability, "\0", 1) if one.capability else one.message
        alike.setdefault(form, {}).setdefault(one.message, one)
    said = []
    for first, *others in (group.values() for group in alike.values()):
        names = ", ".join(str(one.capability) for one in others[:_MOST_NAMED])
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        said.append(first.message + (f" The same holds for {names}{more}." if others else ""))
    return said


def _only_met(reasons: Sequence[Finding]) -> bool:
    """A call met the loss, so nothing will see it mended before the next one is let through."""
    return len(reasons) == 1 and reasons[0].source == Source.ANSWER
