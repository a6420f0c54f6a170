"""Two texts as one, with the words that went and those that came."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Literal
from unicodedata import category

from msgspec import Struct

_MOST_WORDS = 2000
"""A longer stretch is shown as replaced whole, since matching it takes quadratic time."""
_CONTEXT = 6
_BEYOND_ASCII = re.compile(r"[^ -~]")
_MARKS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


class Words(Struct, frozen=True):
    """A stretch of a word diff. A space belongs between one and the next."""

    kind: Literal["same", "removed", "added"]
    text: str


def word_diff(old: str, new: str) -> list[Words]:
    before, after = _visible(old), _visible(new)
    if max(len(before), len(after)) > _MOST_WORDS:
        return [Words("removed", " ".join(before)), Words("added", " ".join(after))]
    found: list[Words] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if start < end:
            found.append(
                Words("same" if tag == "equal" else "removed", " ".join(before[start:end]))
            )
        if tag != "equal" and new_start < new_end:
            found.append(Words("added", " ".join(after[new_start:new_end])))
    return found


def marked(diff: Iterable[Words]) -> str:
    """As `git diff --word-diff` writes it. Only what stayed the same is ever shortened."""
    parts = []
    for stretch in diff:
        words = stretch.text.split(" ")
        if stretch.kind == "same" and len(words) > 3 * _CONTEXT:
            words[_CONTEXT:-_CONTEXT] = ["..."]
        parts.append(_MARKS[stretch.kind].format(" ".join(words)))
    return " ".join(parts)


def _visible(text: str) -> list[str]:
    """A model reads characters that a screen does not show, so they are spelled out."""

    def spelled(found: re.Match[str]) -> str:
        hidden = category(found[0])[0] == "C" or "\U000e0100" <= found[0] <= "\U000e01ef"
        return found[0].encode("unicode_escape").decode() if hidden else found[0]

    return [_BEYOND_ASCII.sub(spelled, word) for word in text.split()]
