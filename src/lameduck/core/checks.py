"""Checks on the names and numbers that callers pass in."""

import re
from collections.abc import Collection, Mapping

MAX_NAME_BYTES = 512
MAX_COUNT = 2**53


def name(value: str, what: str) -> str:
    """A run id, step key, caller or capability: any text that every store can index."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r:.80}")
    if not value:
        raise ValueError(f"{what} is empty")
    if "\0" in value or (not value.isascii() and re.search("[\ud800-\udfff]", value)):
        raise ValueError(f"{what} holds a NUL or a lone surrogate: {value!r:.80}")
    if len(value.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"{what} is longer than {MAX_NAME_BYTES} bytes: {value!r:.80}")
    return value


def count(value: int, what: str, least: int = 0) -> int:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {value!r:.80}")
    if not least <= value <= MAX_COUNT or value != int(value):
        raise ValueError(f"{what} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def calls(value: Mapping[str, int], what: str = "needs") -> dict[str, int]:
    """A number of calls for each capability."""
    if not isinstance(value, Mapping):
        raise TypeError(
            f"{what} must map capabilities to calls, as in {{'crm.write': 2}}, not {value!r:.80}"
        )
    return {
        name(capability, f"a capability in {what}"): count(number, f"{what}[{capability!r}]")
        for capability, number in value.items()
    }


def all_or_some(value: bool | Collection[str], what: str) -> bool | frozenset[str]:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) or not isinstance(value, Collection):
        raise TypeError(f"{what} must be True, False or a list of keys, not {value!r:.80}")
    return frozenset(name(key, f"a key in {what}") for key in value)


def flags(**values: bool) -> None:
    """Text such as "false" would be taken for true."""
    for what, value in values.items():
        flag(value, what)


def flag(value: bool, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r:.80}")
    return value
