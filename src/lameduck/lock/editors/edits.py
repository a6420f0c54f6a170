"""Small changes to JSON or TOML text. Each has an opposite that gives the same text back."""

import json
import re
from collections.abc import Collection, Iterable

from lameduck.lock.editors.layout import Layout, Stretch, Where

_BLANK = re.compile(r"\s*")
_LINE_END = re.compile(r"[ \t]*(?:\r?\n[ \t]*)?")
_INDENT = re.compile(r"(?:\r\n|\r|\n)[ \t]*\Z")
_LONGEST_INDENT = 200

Edit = tuple[Stretch, str]


def quoted(words: Iterable[str]) -> str:
    """As items of a list. JSON's strings are TOML's too."""
    return ", ".join(json.dumps(word, ensure_ascii=False) for word in words)


def applied(text: str, edits: Iterable[Edit]) -> str:
    parts, reached = [], 0
    for (start, end), new in sorted(edits, key=lambda edit: edit[0]):
        if start < reached:
            raise ValueError("its keys are in an order that cannot be edited")
        parts += [text[reached:start], new]
        reached = end
    return "".join([*parts, text[reached:]])


class Editor:
    """Collects the edits to one entry."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._text = layout, layout.text
        self.edits: list[Edit] = []

    def literal(self, where: Where) -> str:
        start, end = self.layout.spots[where].value
        return self._text[start:end]

    def pair(self, key: str, literal: str) -> str:
        return f"{key} = {literal}" if self.layout.toml else f'"{key}": {literal}'

    def replace(self, where: Where, literal: str) -> None:
        self.edits.append((self.layout.spots[where].value, literal))

    def reword(self, where: Where, word: str) -> None:
        self._in_same_quotes(self.layout.spots[where].value, word)

    def rename(self, where: Where, name: str) -> None:
        for key in self.layout.keys[where]:
            self._in_same_quotes(key, name)

    def _in_same_quotes(self, old: Stretch, word: str) -> None:
        quote = self._text[old.start] if self._text[old.start] in "\"'" else ""
        self.edits.append((old, f"{quote}{word}{quote}"))

    def insert_before(self, where: Where, key: str, literal: str) -> None:
        spot = self.layout.spots[where]
        indent = _INDENT.search(self._text, max(spot.start - _LONGEST_INDENT, 0), spot.start)
        parting = ("," if spot.bracketed else "") + (indent[0] if indent else " ")
        dotted_prefix = self._text[spot.start : spot.key.start]
        self._insert(spot.start, dotted_prefix + self.pair(key, literal) + parting)

    def remove(self, *members: Where) -> None:
        for where in members:
            spot = self.layout.spots[where]
            after = self.layout.past_gap(spot.value.end)
            if not spot.bracketed:
                self._delete(spot.start, self._past(_LINE_END, spot.value.end))
            elif self._text[after] == ",":
                self._delete(spot.start, self._past(_BLANK, after + 1))
            else:
                self._delete(spot.start, spot.value.end)
                self._remove_comma_before(where, members)

    def _remove_comma_before(self, where: Where, removed: Collection[Where]) -> None:
        last = self.layout.spots[where].start
        for other in self.layout.children[where[:-1]]:
            comma = self.layout.past_gap(self.layout.spots[other].value.end)
            if comma >= last or self.layout.past_gap(comma + 1) != last:
                continue
            if other in removed:
                self._remove_comma_before(other, removed)
            else:
                has_comment = self._text[comma + 1 : last].strip()
                self._delete(comma, comma + 1 if has_comment else last)

    def remove_heading(self, where: Where) -> None:
        if heading := self.layout.headings.get(where):
            self._delete(heading.start, self._past(_LINE_END, heading.end))

    def prepend(self, where: Where, items: str) -> None:
        """Put items first between the brackets, on a line of their own if the others have one."""
        inside = self.layout.spots[where].value.start + 1
        if self._text[self.layout.past_gap(inside)] in "]}":
            self._insert(inside, items)
        elif blank := self._text[inside : self._past(_BLANK, inside)]:
            self._insert(inside, f"{blank}{items},")
        else:
            self._insert(inside, f"{items}, ")

    def drop_first(self, where: Where, count: int) -> None:
        inside = self.layout.spots[where].value.start + 1
        end = self.layout.spots[(*where, count - 1)].value.end
        if self._text[comma := self.layout.past_gap(end)] == ",":
            spaced = self._text[comma + 1] == " " and not self._text[inside].isspace()
            end = comma + 1 + spaced
        self._delete(inside, end)

    def replace_first(self, where: Where, count: int, items: str) -> None:
        first, last = (self.layout.spots[(*where, index)].value for index in (0, count - 1))
        self.edits.append((Stretch(first.start, last.end), items))

    def _past(self, pattern: re.Pattern[str], at: int) -> int:
        found = pattern.match(self._text, at)
        return found.end() if found else at

    def _insert(self, at: int, text: str) -> None:
        self.edits.append((Stretch(at, at), text))

    def _delete(self, start: int, end: int) -> None:
        self.edits.append((Stretch(start, end), ""))
