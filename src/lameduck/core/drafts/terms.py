"""A contract's terms: until when it admits new work, and until when it serves the old."""

import re
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from lameduck.core import checks

Remedy = Literal["export", "migration"]
"""What the owners get when a deadline breaks the lifetime that their drafts were promised."""

_WORD = r"[A-Za-z][A-Za-z0-9_.-]{0,39}"
_NAME = re.compile(rf"{_WORD}@[1-9][0-9]{{0,8}}")


class Phase(StrEnum):
    OPEN = "open"
    DRAINING = "draining"
    EXPIRED = "expired"
    CLOSED = "closed"

    @property
    def over(self) -> bool:
        """It no longer serves its drafts."""
        return self in (Phase.EXPIRED, Phase.CLOSED)


_IN_TIME = (Phase.OPEN, Phase.DRAINING, Phase.EXPIRED)


class Terms(Struct):
    """A contract as it is stored. The fields are the table's columns, in order."""

    name: str
    noun: str
    """What its tools call a draft."""
    revision: str | None
    """The digest of its shape in the latest release. None if the application keeps the drafts."""
    handler: str | None
    lifetime: int | None
    registered: int
    listed: int | None = None
    """Whether discovery offers it for new work. None follows the gate."""
    cutoff: int | None = None
    deadline: int | None = None
    successor: str | None = None
    remedy: str | None = None
    closed: int | None = None
    reason: str | None = None
    passed: int = 0
    """1 once the cutoff was seen to pass, and 2 for the deadline: a clock may step back."""

    def passed_at(self, now: int) -> int:
        ends = (self.cutoff, self.deadline)
        return max(self.passed, sum(end is not None and now >= end for end in ends))

    def phase(self, now: int) -> Phase:
        return _IN_TIME[self.passed_at(now)] if self.closed is None else Phase.CLOSED

    def advertised(self, now: int) -> bool:
        return self.phase(now) is Phase.OPEN if self.listed is None else bool(self.listed)

    def promise(self, lifetime: int | None, now: int) -> int | None:
        """Until when a draft that is made now is sure to be served."""
        if lifetime is None:
            return None
        return now + lifetime if self.deadline is None else min(now + lifetime, self.deadline)


def word(value: str, what: str) -> str:
    """A part of a tool's name, which MCP, WebMCP and a URL all take as it is."""
    if not re.fullmatch(_WORD, checks.name(value, what)):
        raise ValueError(
            f"{what} must be a letter and then up to 39 letters, digits or _.-, not {value!r:.80}"
        )
    return value


def contract_name(family: str, version: int) -> str:
    name = f"{word(family, 'the name of a contract')}@{checks.count(version, 'version', 1)}"
    if not _NAME.fullmatch(name):
        raise ValueError(f"version must have at most nine digits, not {version}")
    return name


def version_of(name: str | None) -> int | None:
    """The number in ``enquiry@2``, or None if this is not a contract's name."""
    return int(name.rpartition("@")[2]) if name and _NAME.fullmatch(name) else None


def contract_chain(name: str) -> str:
    return f"contract:{name}"
