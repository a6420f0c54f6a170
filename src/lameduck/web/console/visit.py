"""What a page or an action is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from lameduck.operator.operator import Operator

ROWS = 25


@dataclass(frozen=True)
class PageRequest:
    operator: Operator
    fields: Mapping[str, str]
    """The query, and over it the form. Names go in the query, where `..` and `/` are only text."""

    def name(self, field: str) -> str:
        """Exactly as it was sent, since an id may end in a space."""
        if not (value := self.fields.get(field)):
            raise ValueError(f"The {field} is missing.")
        return value

    def exact(self, field: str) -> str | None:
        return self.fields.get(field) or None

    def typed(self, field: str) -> str | None:
        return self.fields.get(field, "").strip() or None


class Rendering:
    """A template and its values."""

    def __init__(self, template: str, /, **values: Any) -> None:
        self.template, self.values = template, values


@dataclass(frozen=True)
class Done:
    """An action's result: where to go, and what to say there."""

    to: str
    said: list[str]


def link(page: str, /, **fields: object) -> str:
    """All pages are siblings, so a link needs no knowledge of the console's root."""
    query = urlencode({name: value for name, value in fields.items() if value}, safe="/@:*")
    return f"./{page}?{query}" if query else f"./{page}"
