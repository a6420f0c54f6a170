"""A rule that recognises one sort of error."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import msgspec

from lameduck.core.responses.envelopes import Error
from lameduck.core.responses.headers import Headers
from lameduck.core.responses.reading import Kind, Scope


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Says that an error is of `kind` when it meets every condition that is given.

    `statuses`, `codes` and `phrases` are met by any one of their entries. A code is the error's
    machine code, a phrase is sought in its message in any case, and both may hold `*`. `header` is
    a name, or `name: value`. `wait` is the seconds to wait if the response does not say.
    """

    kind: Kind
    scope: Scope = Scope.URL
    statuses: tuple[int, ...] = ()
    codes: tuple[str, ...] = ()
    phrases: tuple[str, ...] = ()
    header: str = ""
    wait: float | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            kind: str,
            scope: str = "url",
            statuses: Iterable[int] = (),
            codes: Iterable[str] = (),
            phrases: Iterable[str] = (),
            header: str = "",
            wait: float | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "kind", Kind(self.kind))
        msgspec.structs.force_setattr(self, "scope", Scope(self.scope))
        for name in ("statuses", "codes", "phrases"):
            if isinstance(value := getattr(self, name), str | int):
                raise TypeError(f"A rule's {name} are a list: write [{value!r}].")
            msgspec.structs.force_setattr(self, name, tuple(value))
        if not (self.statuses or self.codes or self.phrases or self.header):
            raise ValueError("A rule needs at least one of statuses, codes, phrases and header.")
        if self.wait is not None and not 0 <= self.wait < float("inf"):
            raise ValueError(f"A rule's wait is a number of seconds, not {self.wait}.")


def match(rule: Rule, status: int, headers: Headers, error: Error) -> str | None:
    """None if the rule does not apply, else its words for what it saw."""
    if rule.statuses and status not in rule.statuses:
        return None
    seen = ""
    if rule.header:
        name, _, value = (part.strip() for part in rule.header.lower().partition(":"))
        if not any(value in sent.lower() for sent in headers.get(name, ())):
            return None
        seen = rule.header
    if rule.codes:
        seen = next((code for code in rule.codes if _has_code(error, code)), "")
        if not seen:
            return None
    if rule.phrases:
        message = error.message.lower()
        found = (phrase for phrase in rule.phrases if _has_phrase(message, phrase.lower()))
        return next((phrase.replace("*", " ") for phrase in found), None)
    return seen.strip("*")


def _has_phrase(message: str, phrase: str) -> bool:
    for part in phrase.split("*"):
        if part not in message:
            return False
        message = message[message.index(part) + len(part) :]
    return True


def _has_code(error: Error, pattern: str) -> bool:
    if "*" in pattern:
        return any(fnmatchcase(code, pattern) for code in error.codes)
    return pattern in error.codes
