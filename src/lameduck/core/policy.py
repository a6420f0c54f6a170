"""The choices that a verdict depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from lameduck.core import checks
from lameduck.core.times import Span, span


class Spans(NamedTuple):
    """A policy's lengths of time, in microseconds."""

    margin: int
    max_wait: int
    evidence_age: int
    duration: int | None
    per_step: dict[str | None, int]


class Choices(TypedDict, total=False):
    """The fields of `Policy`, as keyword arguments."""

    duration: Span | None
    per_step: Span | Mapping[str, Span] | None
    concurrency: int
    margin: Span
    max_wait: Span
    evidence_age: Span
    retries: bool
    partial: bool
    require_monitoring: bool
    accept_risk: str | None


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How careful to be. Lengths of time are timedeltas, seconds or text such as ``"5m"``."""

    duration: Span | None = None
    """A bound on the time that the whole run takes."""
    per_step: Span | Mapping[str, Span] | None = None
    """A bound on one step and the time before it, for all capabilities or for each."""
    concurrency: int = 1
    margin: Span = "1m"
    """Work must end this long before a deadline."""
    max_wait: Span = "90s"
    """A step waits this long for a quota or for a fault to pass. A longer wait parks the run."""
    retries: bool = True
    """Try a passing fault again where that is safe, instead of raising it."""
    evidence_age: Span = "5m"
    partial: bool = False
    """Go as far as is safe, instead of parking before the first effect."""
    require_monitoring: bool = False
    accept_risk: str | None = None
    """Why to go on past a doubtful estimate or missing evidence. It is recorded."""
    spans: Spans = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        checks.count(self.concurrency, "concurrency", least=1)
        checks.flag(self.retries, "retries")
        checks.flag(self.partial, "partial")
        checks.flag(self.require_monitoring, "require_monitoring")
        why = self.accept_risk
        if why is not None and not (isinstance(why, str) and why.strip()):
            raise ValueError(f"accept_risk must say why the risk is acceptable, not {why!r}")
        bounds: dict[str | None, int] = {}
        if isinstance(self.per_step, Mapping):
            for capability, bound in self.per_step.items():
                bounds[capability] = span(bound, f"per_step[{capability!r}]", zero=False)
        elif self.per_step is not None:
            bounds[None] = span(self.per_step, "per_step", zero=False)
        spans = Spans(
            span(self.margin, "margin"),
            span(self.max_wait, "max_wait"),
            span(self.evidence_age, "evidence_age"),
            None if self.duration is None else span(self.duration, "duration", zero=False),
            bounds,
        )
        object.__setattr__(self, "spans", spans)

    def record(self) -> dict[str, object]:
        """The policy as a receipt holds it."""
        bounds = {name or "*": bound for name, bound in self.spans.per_step.items()}
        return self.spans._asdict() | {
            "per_step": bounds,
            "concurrency": self.concurrency,
            "partial": self.partial,
            "require_monitoring": self.require_monitoring,
            "accept_risk": self.accept_risk,
        }
