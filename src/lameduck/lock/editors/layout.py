"""Where each key and value stands in JSON or TOML text that a parser has already accepted."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import pyjson5

Where = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""


class _Grammar:
    def __init__(self, *, comment: str, string: str, word: str) -> None:
        self.gap = re.compile(rf"(?:[\s\ufeff]++|{comment})*+")
        self.scalar = re.compile(rf"{string}|{word}", re.DOTALL)
        self.key = re.compile(rf"""{string}|[^\s.:=\]/]++""", re.DOTALL)
        self.to_bracket = re.compile(rf"""(?:[^"'/#\[\]{{}}]++|{string}|{comment})*+""", re.DOTALL)


_BASIC_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON = _Grammar(
    comment=r"//[^\r\n\u2028\u2029]*+|/\*[\s\S]*?\*/",
    string=rf"{_BASIC_STRING}|'(?:[^'\\]++|\\.)*+'",
    word=r"[^\s,\]}/]++",
)
_TOML = _Grammar(
    comment=r"#[^\r\n]*+",
    string=r'"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|' + rf"'''.*?'{{3,5}}|{_BASIC_STRING}|'[^']*+'",
    word=r"[^\s,\]}#]++(?: \d\d:[^\s,\]}#]++)?",
)


class Stretch(NamedTuple):
    start: int
    end: int


class Spot(NamedTuple):
    """A key with its value, or an item of a list, whose key is then empty."""

    start: int
    """Before the key's dotted prefix, if it has one."""
    key: Stretch
    value: Stretch
    bracketed: bool
    """Commas part it from its neighbours, and not lines."""


class Layout:
    """Of what is under `roots`. All else is stepped over, since a file may hold a long history."""

    def __init__(self, text: str, roots: Collection[Where], *, toml: bool) -> None:
        self.text, self.toml = text, toml
        self.spots: dict[Where, Spot] = {}
        self.keys: dict[Where, list[Stretch]] = {}
        """TOML may spell a table's key more than once."""
        self.children: dict[Where, list[Where]] = defaultdict(list)
        self.headings: dict[Where, Stretch] = {}
        self._grammar = _TOML if toml else _JSON
        self._roots = set(roots)
        self._above = {root[:depth] for root in roots for depth in range(len(root))}
        if toml:
            self._tables()
        else:
            self._value(self.past_gap(0), ())

    def past_gap(self, at: int) -> int:
        return self._past(self._grammar.gap, at)

    def _past(self, pattern: re.Pattern[str], at: int) -> int:
        if found := pattern.match(self.text, at):
            return found.end()
        raise ValueError("it is written in a way that cannot be edited")

    def _tables(self) -> None:
        table: Where = ()
        at = self.past_gap(0)
        while at < len(self.text):
            if self.text[at] == "[":
                brackets = 2 if self.text.startswith("[[", at) else 1
                table, _, end = self._key(self.past_gap(at + brackets), ())
                self.headings[table] = Stretch(at, end + brackets)
                at = end + brackets
            else:
                at = self._pair(at, table, bracketed=False)
            at = self.past_gap(at)

    def _key(self, at: int, where: Where) -> tuple[Where, Stretch, int]:
        while True:
            key = Stretch(at, self._past(self._grammar.key, at))
            where = (*where, self._name(self.text[at : key.end]))
            earlier = self.keys.get(where, []) if self.toml else []
            earlier.append(key)
            self.keys[where] = earlier
            at = self.past_gap(key.end)
            if self.text[at] != ".":
                return where, key, at
            at = self.past_gap(at + 1)

    def _name(self, literal: str) -> str:
        if literal[0] not in "\"'":
            return literal
        if "\\" not in literal:
            return literal[1:-1]
        return str(tomllib.loads(f"a={literal}")["a"] if self.toml else pyjson5.decode(literal))

    def _pair(self, start: int, parent: Where, *, bracketed: bool) -> int:
        where, key, colon = self._key(start, parent)
        at = self.past_gap(colon + 1)
        end = self._value(at, where)
        self.children[parent].append(where)
        self.spots[where] = Spot(start, key, Stretch(at, end), bracketed)
        return end

    def _value(self, at: int, where: Where) -> int:
        opening = self.text[at]
        if opening not in "[{":
            return self._past(self._grammar.scalar, at)
        inside = any(where[:depth] in self._roots for depth in range(len(where) + 1))
        if not (inside or where in self._above):
            return self._step_over(at)
        at, index = self.past_gap(at + 1), 0
        while self.text[at] not in "]}":
            if opening == "{":
                end = self._pair(at, where, bracketed=True)
            else:
                end = self._value(at, (*where, index))
                self.spots[(*where, index)] = Spot(at, Stretch(at, at), Stretch(at, end), True)
                index += 1
            at = self.past_gap(end)
            if self.text[at] == ",":
                at = self.past_gap(at + 1)
        return at + 1

    def _step_over(self, at: int) -> int:
        depth = 0
        while True:
            depth += 1 if self.text[at] in "[{" else -1
            if not depth:
                return at + 1
            at = self._past(self._grammar.to_bracket, at + 1)
