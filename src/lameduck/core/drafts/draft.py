"""An unfinished task, bound to one contract."""

from datetime import datetime
from enum import StrEnum
from hashlib import sha256
from typing import Any

from msgspec import Struct

COMPLETE = "complete"
"""The key of the one step in a draft's chain."""


class Status(StrEnum):
    OPEN = "open"
    REVIEW_REQUIRED = "review_required"
    COMPLETING = "completing"
    COMPLETED = "completed"
    # These are never stored. They follow from the completion's step and from the contract's terms.
    UNKNOWN = "unknown"
    EXPIRED = "expired"
    CLOSED = "closed"


UNFINISHED = (Status.OPEN, Status.REVIEW_REQUIRED)


class Held(Struct):
    """A draft as it is stored. The fields are the table's columns, in order."""

    id: str
    contract: str
    status: str
    owner: str
    created: int
    updated: int
    promised: int | None
    exported: int | None
    migrations: int
    payload: bytes

    @property
    def revision(self) -> str:
        return sha256(f"{self.contract} ".encode() + self.payload).hexdigest()[:16]


class Original(Struct, frozen=True):
    """What a draft held before a migration."""

    contract: str
    payload: dict[str, Any]
    migrated: datetime


class Draft(Struct, frozen=True, kw_only=True):
    """An unfinished task that belongs to one owner and one contract."""

    id: str
    owner: str
    contract: str
    """Such as ``enquiry@1``."""
    status: Status
    created: datetime
    updated: datetime
    promised_until: datetime | None
    """The end of the contract's ``lifetime``, if it has one."""
    deadline: datetime | None
    payload: dict[str, Any]
    """The fields as plain JSON."""
    revision: str = ""
    """Changes with the payload. A call that names it is refused once the draft has changed."""
    originals: tuple[Original, ...] = ()
    result: Any = None
    """Of a completed draft, what its handler returned."""
    value: Any = None
    """For the handler: the payload as an instance of the contract's class."""


def draft_chain(draft: str) -> str:
    return f"draft:{draft}"
