"""The secrets that a run has met, so that they are known again under a name that tells nothing."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from msgspec import json

from lameduck.core.secrets import texts
from lameduck.core.secrets.values import MASK

_SHORTEST = 8
"""A shorter one would be found by chance."""
_LONGEST = 16_384
_MOST = 32
"""Each costs every later step a pass over its arguments and its result."""
_MOST_IN_ALL = 100_000
_MOST_REPLACED = 200
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class KnownSecrets:
    """A run's first and latest secrets are found in any text, and the rest as whole strings."""

    def __init__(self) -> None:
        self.written: dict[str, bytes] = {}
        """Each as it stands in JSON. It is replaced and never changed, since threads share it."""
        self._all: dict[bytes, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def add(self, secrets: Iterable[str]) -> None:
        new = [one for one in secrets if one not in self.written and _is_distinct(one)]
        if new:
            if len(self._all) < _MOST_IN_ALL:
                self._all.update({json.encode(one): one for one in new})
            added = [(one, json.encode(one)[1:-1]) for one in _first_and_last(new)]
            self.written = dict(_first_and_last([*self.written.items(), *added]))

    def quoted_in(self, body: bytes) -> bool:
        return any(map(body.__contains__, self.written.values())) or bool(self._whole_in(body))

    def to_mask_in(self, body: bytes) -> list[str]:
        return [*self.written, *self._whole_in(body)]

    def _whole_in(self, body: bytes) -> list[str]:
        if len(self._all) <= _MOST:
            return []
        return list(filter(None, map(self._all.get, _STRING.findall(body))))


def _first_and_last(items: list[Any]) -> list[Any]:
    return items if len(items) <= _MOST else items[: _MOST // 2] + items[-_MOST // 2 :]


def _is_distinct(secret: str) -> bool:
    fits = _SHORTEST <= len(secret) <= _LONGEST and secret != MASK
    return fits and secret.isprintable() and not texts.is_word(secret)


def replaced(value: Any, secrets: Iterable[str]) -> Any:
    """A copy of a plain JSON value, with these masked wherever they stand in its text."""
    whole = json.encode(value)
    distinct = dict.fromkeys(filter(_is_distinct, secrets))
    present = [one for one in list(distinct)[:_MOST_REPLACED] if json.encode(one)[1:-1] in whole]
    if not present and len(distinct) <= _MOST_REPLACED:
        return value
    return _replaced(value, sorted(present, key=len, reverse=True), distinct.keys())


def _replaced(value: Any, parts: list[str], wholes: Container[str]) -> Any:
    if isinstance(value, dict):
        keys, items = (_replaced(list(some), parts, wholes) for some in (value, value.values()))
        return dict(zip(keys, items, strict=True))
    if isinstance(value, list):
        return [_replaced(item, parts, wholes) for item in value]
    if not isinstance(value, str):
        return value
    if value in wholes:
        return MASK
    for secret in parts:
        value = value.replace(secret, MASK)
    return value
