"""The secrets that a run has met, so that they are known again under a name that tells nothing."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import json

from lameduck.core.secrets import texts
from lameduck.core.secrets.values import MASK

_SHORTEST = 8
"""A shorter one would be found by chance."""
_LONGEST = 16_384
_MOST = 32
"""Each costs every later step a pass over its arguments and its result."""
_MOST_REPLACED = 200


class KnownSecrets:
    """Holds a run's first secrets, which sign it in, and its latest."""

    def __init__(self) -> None:
        self.written: dict[str, bytes] = {}
        """Each as it stands in JSON. It is replaced and never changed, since threads share it."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def add(self, secrets: Iterable[str]) -> None:
        new = [one for one in secrets if one not in self.written and _is_distinct(one)]
        if new:
            added = [(one, json.encode(one)[1:-1]) for one in _first_and_last(new)]
            self.written = dict(_first_and_last([*self.written.items(), *added]))

    def quoted_in(self, body: bytes) -> bool:
        return any(map(body.__contains__, self.written.values()))


def _first_and_last(items: list[Any]) -> list[Any]:
    return items if len(items) <= _MOST else items[: _MOST // 2] + items[-_MOST // 2 :]


def _is_distinct(secret: str) -> bool:
    fits = _SHORTEST <= len(secret) <= _LONGEST and secret != MASK
    return fits and secret.isprintable() and not texts.is_word(secret)


def replaced(value: Any, secrets: Iterable[str]) -> Any:
    """A copy of a plain JSON value, with these masked wherever they stand in its text."""
    whole = json.encode(value)
    distinct = list(filter(_is_distinct, dict.fromkeys(secrets)))[:_MOST_REPLACED]
    present = [one for one in distinct if json.encode(one)[1:-1] in whole]
    return _replaced(value, sorted(present, key=len, reverse=True)) if present else value


def _replaced(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {_replaced(key, secrets): _replaced(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, secrets) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, MASK)
    return value
