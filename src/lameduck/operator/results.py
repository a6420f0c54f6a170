"""What an operator's changes to a capability or a contract return."""

from datetime import datetime

from msgspec import Struct

from lameduck.capabilities.providing import Leased
from lameduck.core.drafts.reports import ContractStatus, Window
from lameduck.core.standing import Brownout
from lameduck.operator.overview import StandingView
from lameduck.operator.run_views import Page, RunView


class Retirement(Struct, frozen=True, kw_only=True):
    store: str
    name: str
    cutoff: datetime
    deadline: datetime
    successor: str | None
    dry_run: bool
    affected: Page[RunView]
    """The unfinished runs that depend on it."""
    parking: list[str] = []
    """Those of ``affected`` that cannot finish in time."""
    warnings: list[str]
    brownouts: tuple[Brownout, ...] = ()
    window: Window | None = None
    """For a contract: its drafts, their promises and the proposed deadline."""
    leased: Leased | None = None
    """The open leases, which are honoured to their end."""


class Revocation(Struct, frozen=True, kw_only=True):
    store: str
    name: str
    caller: str | None
    affected: Page[RunView]
    contract: ContractStatus | None = None
    leased: Leased | None = None


class Quota(Struct, frozen=True, kw_only=True):
    store: str
    name: str
    calls: int | None
    """None where it was lifted."""
    per: float | None
    caller: str | None
    shared: bool
    changed: bool
    leased: Leased | None


class Restoration(Struct, frozen=True, kw_only=True):
    store: str
    name: str
    lifted: list[StandingView]
    still: list[StandingView]
    """What still limits it: a wildcard, another caller's loss, an end that is yet to come."""
    contract: ContractStatus | None = None
    changed: bool = False
