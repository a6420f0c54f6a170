"""Whether an error speaks of the call's own arguments."""

import posixpath
import re
from collections.abc import Mapping

from lameduck.core.responses.text import parts

_MOST_VALUES = 200
_LONGEST_VALUE = 2000
_SHORTEST_PHRASE = 8
_PHRASE = re.compile(r"[ \n]|^(?!.*://).*[(=;]")
_WORDS_ALONE = re.compile(r"[\w ,.:-]+")
_RELATIVE = re.compile(r"^(?:(?:\.\.|~)/)+")
# What an error is about comes in quotes, or last.
_SUBJECT = re.compile(r"""["'`]([^"'`\s]{2,200})["'`](?!\s?:)|\b(?:for|on|to) \w+ (\w{2,99})\W?$""")


def values_of(arguments: Mapping[str, object]) -> list[str]:
    """The first of the texts and numbers in them, at any depth."""
    nodes, found = list[object]([arguments]), []
    for node in nodes:
        if isinstance(node, Mapping | list):
            inner = node.values() if isinstance(node, Mapping) else node
            nodes.extend(one for one, _ in zip(inner, range(_MOST_VALUES - len(nodes))))  # noqa: B905
        elif isinstance(node, str):
            found.append(node[:_LONGEST_VALUE].strip())
        elif type(node) is int and 600 <= node < 10**30:  # A smaller one may pass for a status.
            found.append(str(node))
    return [value for value in found if len(value) > 1]


def without_echoes(text: str, values: list[str]) -> str:
    """A title that mentions a timeout is no timeout. One that is all of the cause may be."""
    for value in map(parts.tidy, values):
        if len(value) >= _SHORTEST_PHRASE and _PHRASE.search(value):
            may_be_the_cause = text.endswith(value) and _WORDS_ALONE.fullmatch(value)
            if not may_be_the_cause:
                text = text.replace(value, "<argument>")
    return text


def quotes(text: str, values: list[str], *, in_urls: bool) -> bool:
    """HTTP libraries put the URL into every error, so a value there counts only ``in_urls``."""
    if any("://" in value and value.rstrip("/") in text for value in values):
        return True
    text = text if in_urls else parts.without_urls(text)
    subjects = [quoted or last for quoted, last in _SUBJECT.findall(text)][: _MOST_VALUES // 10]
    for value in values:
        if value.isalpha():  # An ordinary word may be there by chance.
            placed = (f"/{value}/", f"/{value} ", f"/{value}:", f": {value}\n", f" {value}.\n")
            if value in subjects or any(form in f"{text}\n" for form in placed):
                return True
        elif _has_word(text, value) or (" " in value and _names_any(value, subjects)):
            return True
    return any(_has_resolved(text, path) for path in values if path.startswith(("./", "../", "~/")))


def _has_resolved(text: str, path: str) -> bool:
    """A server quotes a relative path as the absolute one that it has made of it."""
    end = _RELATIVE.sub("", posixpath.normpath(path))
    return bool(re.search(rf"/{re.escape(end)}(?!\w)", text))


def _names_any(statement: str, subjects: list[str]) -> bool:
    """A query or a command is seldom quoted whole."""
    return any(_has_word(statement, subject) for subject in subjects)


def _has_word(text: str, word: str) -> bool:
    before, found, after = text.partition(word)
    return bool(found) and not (before[-1:].isalnum() or after[:1].isalnum())
