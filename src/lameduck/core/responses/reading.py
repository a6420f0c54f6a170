"""The values that reading a response yields."""

from datetime import datetime
from enum import StrEnum

import msgspec


class Kind(StrEnum):
    """What became of a request."""

    OK = "ok"
    TRANSIENT = "transient"
    RATE_LIMITED = "rate_limited"
    QUOTA_EXHAUSTED = "quota_exhausted"
    CREDENTIAL_EXPIRED = "credential_expired"
    DENIED = "denied"
    RETIRED = "retired"
    CALLER_ERROR = "caller_error"


LASTING = frozenset({Kind.QUOTA_EXHAUSTED, Kind.CREDENTIAL_EXPIRED, Kind.DENIED, Kind.RETIRED})
LOSSES = LASTING | {Kind.RATE_LIMITED}


class Scope(StrEnum):
    """How far a loss is known to reach."""

    SERVICE = "service"  # everything that this credential does there
    OPERATION = "operation"  # every call of this sort: a method, a model, a permission
    URL = "url"  # this one page or record


class Bucket(msgspec.Struct, frozen=True):
    """One of the allowances that a service reports. `window` is in seconds."""

    remaining: int | None = None
    limit: int | None = None
    reset_at: datetime | None = None
    window: float | None = None
    counts_calls: bool = True
    gradual: bool = False  # it refills bit by bit, and `reset_at` is when it would be full
    name: str = ""  # tells it from the service's other buckets


class Reading(msgspec.Struct, frozen=True):
    """What one response says. `remaining`, `limit` and `reset_at` are of the tightest bucket."""

    kind: Kind
    scope: Scope = Scope.URL
    refused: bool = False  # the response shows that the request had no effect
    reason: str = ""  # the status and the machine code, never the server's prose
    retry_at: datetime | None = None
    missing_scopes: list[str] = []
    remaining: int | None = None
    limit: int | None = None
    reset_at: datetime | None = None
    buckets: tuple[Bucket, ...] = ()
    deprecated: bool = False
    deprecated_at: datetime | None = None
    sunset_at: datetime | None = None
    successor: str | None = None
    warnings: tuple[str, ...] = ()
    partial: bool = False  # some of the request may have been carried out before the error
