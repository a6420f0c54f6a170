"""What a tool's author says of its arguments, which counts before any guess."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from lameduck.core.secrets.names import Secrecy


class Declared(NamedTuple):
    credentials: frozenset[str] = frozenset()
    """Neither stored nor compared."""
    secrets: frozenset[str] = frozenset()
    """Compared, but not stored."""
    private: bool = False
    """No argument is stored, and of an error only its type."""

    def secrecy(self, name: str) -> Secrecy:
        if name in self.credentials:
            return Secrecy.CREDENTIAL
        return Secrecy.SECRET if name in self.secrets else Secrecy.NONE


UNDECLARED = Declared()


def declare_secrets(
    credentials: str | Iterable[str], secrets: str | Iterable[str], taken: Collection[str] | None
) -> Declared:
    """``taken`` holds the function's parameters, unless it takes any."""
    renewed, compared = (
        frozenset([names] if isinstance(names, str) else names) for names in (credentials, secrets)
    )
    if both := renewed & compared:
        raise ValueError(f"{min(both)!r} is among both credentials and secrets. Choose one.")
    for name in renewed | compared:
        if not isinstance(name, str) or (taken is not None and name not in taken):
            raise ValueError(f"credentials and secrets name the tool's parameters, not {name!r}.")
    return Declared(renewed, compared) if renewed or compared else UNDECLARED
