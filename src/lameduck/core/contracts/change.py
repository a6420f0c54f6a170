"""One difference between two contracts, in a form that is safe to store and to show."""

import json
import re
from typing import Any, Literal

import msgspec

from lameduck.core.masks import printable

Severity = Literal["breaking", "behaviour-changing", "harmless"]
SEVERITIES: tuple[Severity, ...] = ("breaking", "behaviour-changing", "harmless")

_LONGEST_SHOWN = 400
_DESCRIBED = re.compile(r"The (?:\w+|[\w ]+ `[^`]*`) was (?:described as|not described)")


class Change(msgspec.Struct, frozen=True):
    """One difference between two definitions of a tool.

    `path` is `arguments.items[].unit`, `result.total`, or a field of the tool such as
    `annotations`. `old` and `new` are JSON values, and None where there is nothing. `message` is
    complete by itself. No field ever holds the value of an argument.
    """

    severity: Severity
    path: str
    old: Any
    new: Any
    message: str

    @property
    def is_wording(self) -> bool:
        """Whether `old` and `new` are descriptions."""
        return bool(_DESCRIBED.match(self.message)) and all(
            isinstance(text, str | None) for text in (self.old, self.new)
        )


def change(severity: Severity, path: str, old: Any, new: Any, message: str) -> Change:
    """Make a change out of a server's own text, which may hold anything."""
    return Change(severity, printable(path), encodable(old), encodable(new), printable(message))


def encodable(value: Any) -> Any:
    """The JSON value with each lone surrogate replaced, since UTF-8 cannot carry one."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))


def show(value: Any) -> str:
    """A JSON value as it stands in a sentence."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
