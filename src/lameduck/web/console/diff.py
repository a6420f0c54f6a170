"""Two definitions as the lines of a diff. It follows their keys, so a field changes whole."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

_CONTEXT = 6
_MOST_LINES = 5000
_DEEPEST = 40
_ABSENT = object()
_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class Line(NamedTuple):
    kind: str
    """same, removed, added, or skipped for what is left out."""
    text: str


def lines(before: Any, after: Any) -> list[Line]:
    """Empty if they are the same."""
    groups = [list(group) for _, group in groupby(_walk("", before, after, 0), lambda it: it.kind)]
    found: list[Line] = []
    for group in groups if len(groups) > 1 else ():
        if group[0].kind == "same" and len(group) > 2 * _CONTEXT + 1:
            group[_CONTEXT:-_CONTEXT] = [
                Line("skipped", f"⋯ {len(group) - 2 * _CONTEXT:,} the same")
            ]
        found += group
    if len(found) > _MOST_LINES:
        found[_MOST_LINES:] = [Line("skipped", f"⋯ and {len(found) - _MOST_LINES:,} more lines")]
    return found


def _walk(label: str, old: Any, new: Any, depth: int) -> Iterator[Line]:
    indent = "  " * depth
    kind = "added" if old is _ABSENT else "removed" if new is _ABSENT else "same"
    there = [value for value in (old, new) if value is not _ABSENT]
    parts = [_parts(value) if depth < _DEEPEST else None for value in there]
    if all(parts) and type(there[0]) is type(there[-1]):
        was, now = ({} if value is _ABSENT else _parts(value) or {} for value in (old, new))
        keyed = isinstance(there[0], dict)
        yield Line(kind, f"{indent}{label}{'{' if keyed else '['}")
        for key in sorted({*was, *now}):
            pair = was.get(key, _ABSENT), now.get(key, _ABSENT)
            yield from _walk(f"{_text(key)}: " if keyed else "", *pair, depth + 1)
        yield Line(kind, f"{indent}{'}' if keyed else ']'}")
    elif kind != "same" or _text(old) == _text(new):
        yield Line(kind, f"{indent}{label}{_text(there[0])}")
    else:
        yield from _walk(label, old, _ABSENT, depth)
        yield from _walk(label, _ABSENT, new, depth)


def _parts(value: Any) -> dict[Any, Any] | None:
    """None for what stands on one line."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None
