"""The secrets that a run has met, so that they are known again under a name that tells nothing."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import json

from lameduck.core.patterns import regex
from lameduck.core.secrets import texts
from lameduck.core.secrets.shapes import is_guessable
from lameduck.core.secrets.values import MASK

_SHORTEST = 8
"""A shorter one would be found by chance."""
_LONGEST = 16_384
_MOST = 32
"""Each costs every later step a pass over its arguments and its result."""
_MOST_IN_ALL = 100_000
_MOST_REPLACED = 200
_WORD_START = regex(rf"(?s)(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?![A-Za-z0-9]))(?=(.{{{_SHORTEST}}}))")


class _SecretIndex:
    """Finds any number of secrets in one pass, unless they begin in the middle of a word."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self._lengths: dict[str, list[int]] = {}
        """By how the secrets begin, the longest first."""
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self.secrets.add(secret)
            if len(secret) not in (lengths := self._lengths.get(secret[:_SHORTEST], [])):
                self._lengths[secret[:_SHORTEST]] = sorted([*lengths, len(secret)], reverse=True)

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        reached = 0
        for start in _WORD_START.finditer(text):
            for length in self._lengths.get(start[1], ()):
                at = start.start()
                if at >= reached and (secret := text[at : at + length]) in self.secrets:
                    reached = at + len(secret)
                    yield at, secret

    def mask(self, text: str) -> str:
        parts, reached = [], 0
        for at, secret in self.find(text):
            parts.append(text[reached:at])
            reached = at + len(secret)
        return MASK.join([*parts, text[reached:]])


class KnownSecrets:
    """A run's first and latest secrets are found anywhere, and the rest where a word starts."""

    def __init__(self) -> None:
        self.written: dict[str, bytes] = {}
        """Each as it stands in JSON. It is replaced and never changed, since threads share it."""
        self._all = _SecretIndex()

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def add(self, secrets: Iterable[str]) -> None:
        new = [one for one in secrets if one not in self.written and _is_distinct(one)]
        if new:
            if len(self._all.secrets) < _MOST_IN_ALL:
                self._all.add(json.encode(one)[1:-1].decode() for one in new)
            added = [(one, json.encode(one)[1:-1]) for one in _first_and_last(new)]
            self.written = dict(_first_and_last([*self.written.items(), *added]))

    def quoted_in(self, body: bytes) -> bool:
        return any(map(body.__contains__, self.written.values())) or any(self._others_in(body))

    def guessable_in(self, body: bytes) -> bool:
        quoted = (one for one in self.to_mask_in(body) if json.encode(one)[1:-1] in body)
        return any(map(is_guessable, quoted))

    def to_mask_in(self, body: bytes) -> list[str]:
        return [*self.written, *self._others_in(body)]

    def _others_in(self, body: bytes) -> Iterable[str]:
        if len(self._all.secrets) <= _MOST:
            return ()
        return (json.decode(f'"{one}"') for _, one in self._all.find(body.decode(errors="replace")))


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
    rest = _SecretIndex(distinct) if len(distinct) > _MOST_REPLACED else None
    return _replaced(value, sorted(present, key=len, reverse=True), rest)


def _replaced(value: Any, parts: list[str], rest: _SecretIndex | None) -> Any:
    if isinstance(value, dict):
        keys, items = (_replaced(list(some), parts, rest) for some in (value, value.values()))
        return dict(zip(keys, items, strict=True))
    if isinstance(value, list):
        return [_replaced(item, parts, rest) for item in value]
    if not isinstance(value, str):
        return value
    if rest:
        value = rest.mask(value)
    for secret in parts:
        value = value.replace(secret, MASK)
    return value
