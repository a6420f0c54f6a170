"""Values and text that are safe to store and to print."""

import json
import re
from collections.abc import Iterable
from typing import Any

from lameduck.core.secrets.names import secrecy
from lameduck.core.secrets.values import MASK, hide

__all__ = ["MASK", "masked", "masked_texts", "printable", "scrubbed", "secrecy", "without"]

_SHORTEST_SECRET = 6
_MOST_SECRETS = 200
_PIN = re.compile(r"\b\d{4,5}\b")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def masked(value: Any, name: str = "") -> Any:
    """A copy of a JSON value, which stands under ``name``, without its secrets."""
    return hide(value, [], name)


def masked_texts(schema: Any) -> Any:
    """For a schema, where a key such as ``password`` has only its description under it."""
    if isinstance(schema, dict):
        return {key: masked_texts(item) for key, item in schema.items()}
    return [masked_texts(item) for item in schema] if isinstance(schema, list) else masked(schema)


def without(text: str, secrets: Iterable[str]) -> str:
    """Text that may quote secrets which are known. A very short one would mask ordinary words."""
    every = set(secrets)
    known = {secret for secret in every if len(secret) >= _SHORTEST_SECRET}
    if len(known) > _MOST_SECRETS:  # Each costs a pass, and only a message's start is kept.
        text = text[:4000]
    escaped = {quote(secret)[1:-1] for secret in known for quote in (repr, json.dumps)}
    for secret in sorted(known | escaped, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _PIN.sub(lambda pin: MASK if pin[0] in every else pin[0], text)


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or reorder what is around it."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def scrubbed(text: str, longest: int = 500) -> str:
    """Someone else's message as one short line, without the credentials it may quote."""
    text = printable(masked(" ".join(text[: 4 * longest].split())))
    return text if len(text) <= longest else text[: longest - 3] + "..."
