"""The one function that finds the secrets in a value, for what is stored, shown and exported."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from lameduck.core.patterns import regex
from lameduck.core.secrets import likely, signs, texts
from lameduck.core.secrets.names import Secrecy, secrecy
from lameduck.core.secrets.shapes import SHORTEST, is_guessable

MASK = "[masked]"

# A key in a request's headers signs the request in. In a file's content it is what is written.
_CARRIES_A_REQUEST = re.compile(
    r"(?i)(?:env|environ|environment|argv|args|cmd|command|headers?|params|ur[il]|metadata)$|^\*$"
)
_URL = re.compile(r"[\w+.-]{1,40}://\S*+")
_NAME = re.compile(r"[\w-]{1,60}")
_BRACE = re.compile("[{}]")
_LABELS = ("name", "Name", "key", "Key", "ParameterKey", "field", "selector")
_DESCRIBE_A_FIELD = ("element", "label", "selector", "name", "field", "key")
_PASSWORD_FIELD = regex(
    r"(?ai)(?:(?:the|your|enter|new|old|current|confirm|repeat|admin|user|login) ){0,3}"
    r"password(?: (?:confirmation|text|field|input|textbox|box)){0,3}"
    r"|[^\[]{0,200}\[(?:type|name|id)=[\"']?[\w-]{0,40}password[\"']?\]"  # a selector
    r"|[\w.#-]{0,200}[.#][\w-]{0,40}password"
)
LABELLED = ("value", "Value", "ParameterValue", "text")
_SENTENCE = r"[A-Za-z][a-z]{0,14}(?:,? (?:[A-Za-z][a-z]{0,14}|\d{1,4})){2,99}\.?"
_WORDING = {
    Secrecy.CREDENTIAL: regex(_SENTENCE),
    Secrecy.UNCLEAR: regex(rf"{_SENTENCE}|[A-Z]{{1,10}}|[ A-Z][a-z]{{1,14}}"),
}
"""A ``token`` may be a coin's, or a model's. A password may be anything."""
_LONGEST_COMMAND = 1000
_AT_ONCE = 64
"""So many items are passed over together, if they show no sign of a secret."""


class Found(NamedTuple):
    value: Any
    secrecy: Secrecy
    is_wording: bool = False
    """It reads as prose or code. Masking that costs nothing, but encrypting it would."""

    @property
    def is_guessable(self) -> bool:
        return not self.is_wording and is_guessable(self.value)


class _Place(NamedTuple):
    with_likely: bool
    signs_in: bool = False
    is_sent: bool = False
    """Among a request's headers or parameters."""


def hide(
    value: Any,
    found: list[Found],
    name: str = "",
    beside: Mapping[Any, Any] = {},
    *,
    with_likely: bool = True,
) -> Any:
    """A JSON value, which stands under ``name`` ``beside`` others, with its secrets in ``found``.

    The value is not changed. Long parts without a secret are not copied.
    """
    return _hide(value, found, _Place(with_likely), name, beside)


def _hide(
    value: Any, found: list[Found], place: _Place, name: str = "", beside: Mapping[Any, Any] = {}
) -> Any:
    if level := secrecy(name):
        return _whole(value, found, level)
    if carries := _CARRIES_A_REQUEST.search(name[-20:]):
        place = _Place(place.with_likely, True, is_sent=bool(likely.SENDS.search(carries[0])))
    if isinstance(value, str):
        value = _in_text(value, found, place)
    elif isinstance(value, dict):
        value = _in_mapping(value, found, place)
    elif isinstance(value, list | tuple):
        value = _in_list(list(value), found, place)
    if not (name and place.with_likely) or likely.is_explained(name, beside):
        return value
    if name in LABELLED:  # In lower case and not sent, a label is a header's only with its "x-".
        label = _label_in(beside) if all(map(_is_simple, beside.values())) else ""
        label = label.lower() if "-" in label else label
        return _by_shape(value, found, label, place._replace(is_sent=False))
    return _by_name(value, found, name, place)


def _is_simple(field: Any) -> bool:
    """A label's sign reaches past such a field."""
    return isinstance(field, int | None) or (isinstance(field, str) and not _BRACE.search(field))


def _by_name(value: Any, found: list[Found], name: str, place: _Place) -> Any:
    """What is left to mask right under a name that may be a secret's."""
    if isinstance(value, dict) and value.get("$") == "tuple":
        return value | {"v": _by_name(value.get("v"), found, name, place)}
    if isinstance(value, list) and len(value) == 2 and likely.is_pair(name):
        user, password = value
        is_left = isinstance(password, str) and MASK not in password
        return [user, _whole(password, found, Secrecy.UNCLEAR)] if is_left else value
    if isinstance(value, list) and likely.least_shape(name):
        texts_first = [*takewhile(lambda item: isinstance(item, str), value[:_AT_ONCE])]
        hidden = [_by_shape(item, found, name, place) for item in texts_first]
        return hidden + value[len(hidden) :]
    if isinstance(value, str) and MASK not in value and (span := likely.short_secret(name, value)):
        start, end, level = span
        found.append(Found(value[start:end], level))
        return value[:start] + MASK + value[end:]
    return _by_shape(value, found, name, place)


def _by_shape(value: Any, found: list[Found], name: str, place: _Place) -> Any:
    if len(text := _text(value)) < SHORTEST:
        return value
    if level := likely.level(name, text, place.is_sent):
        found.append(Found(value, level))
        return MASK
    return value


def _whole(value: Any, found: list[Found], level: Secrecy) -> Any:
    if isinstance(value, bool):  # A switch, such as use_auth.
        return value
    if level is Secrecy.UNCLEAR and texts.signs_in(_text(value)):
        level = Secrecy.CREDENTIAL
    wording = _WORDING.get(level) if isinstance(value, str) else None
    found.append(Found(value, level, bool(wording and wording.fullmatch(value))))
    return MASK


def _guessed(level: Secrecy, text: str, signs_in: bool) -> Secrecy:
    """A guess may hide too much, but must not make two calls look the same."""
    sure = signs_in and not texts.is_word(text)
    return level if sure else min(level, Secrecy.UNCLEAR)


def _in_text(text: str, found: list[Found], place: _Place) -> str:
    parts, reached, signs_in = [], 0, place.signs_in or bool(_URL.fullmatch(text))
    for start, end, level in texts.spans(text, with_likely=place.with_likely):
        secret = text[start:end]
        is_url_password = text[end : end + 1] == "@" and signs_in
        level = level if is_url_password else _guessed(level, secret, signs_in)
        found.append(Found(secret, level, texts.is_wording(text, start)))
        parts += [text[reached:start], MASK]
        reached = end
    return "".join(parts) + text[reached:] if parts else text


def _in_mapping(value: dict[Any, Any], found: list[Found], place: _Place) -> Any:
    if value.get("$") == "secret":
        return _whole(value, found, Secrecy.UNCLEAR)
    if value.get("$") in ("bytes", "bytearray"):  # In base64, only chance would match.
        return value
    labelled = label_of(value)
    hidden = dict(value)
    if place.with_likely and value.get("kind") == "Secret":  # of Kubernetes
        held = [key for key in ("data", "stringData") if value.get(key)]
        hidden |= {key: _whole(value[key], found, Secrecy.SECRET) for key in held}
        value = dict(hidden)
    for some in map(dict, _batches(list(value.items()))):
        if labelled or len(value) <= _AT_ONCE or not signs.is_clear(some):
            for key, item in some.items():
                if labelled and key in LABELLED:
                    hidden[key] = _named(item, found, labelled, place.signs_in)
                else:
                    hidden[key] = _hide(item, found, place, str(key), value)
    return hidden


def label_of(fields: Mapping[Any, Any]) -> str:
    """The name that one field gives another, as in ``{"name": "Cookie", "value": ...}``."""
    if fields.get("Type") == "SecureString":  # As AWS's Parameter Store has it.
        return "secret"
    if "httpOnly" in fields:
        return "cookie"
    described = (fields[key] for key in _DESCRIBE_A_FIELD if isinstance(fields.get(key), str))
    is_password = any(map(_PASSWORD_FIELD.fullmatch, described))
    return "password" if is_password else _name_in(_label_in(fields))


def _label_in(fields: Mapping[Any, Any]) -> str:
    return next((_text(fields[key]) for key in _LABELS if key in fields), "")


def _batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE)]


def _in_list(items: list[Any], found: list[Found], place: _Place) -> list[Any]:
    if len(items) == 2 and (label := _name_in(items[0])):
        return [items[0], _named(items[1], found, label, place.signs_in)]
    hidden = []
    for some in _batches(items):
        is_clear = len(items) > _AT_ONCE and signs.is_clear(some)
        hidden += some if is_clear else [_hide(item, found, place) for item in some]
    words = [item for item in hidden if isinstance(item, str)]
    is_command = len(words) == len(items) <= _LONGEST_COMMAND
    if is_command and any(word.startswith("-") for word in words):
        hidden = _in_command(words, found, place)
    if place.with_likely and len(items) <= _AT_ONCE:  # A name, and then its value.
        for at in range(1, len(items)):
            hidden[at] = _by_shape(hidden[at], found, _text(items[at - 1]), place)
    return hidden


def _in_command(words: list[str], found: list[Found], place: _Place) -> list[str]:
    """An option says what the next word is, as in ``["--password", ...]``."""
    spans = texts.spans(" ".join(words), with_likely=False)[::-1]
    hidden, start = [], 0
    for word in words:
        end, level = start + len(word), Secrecy.NONE
        while spans and spans[-1].start < end:
            level = spans.pop().secrecy
        if level and MASK not in word:
            found.append(Found(word, _guessed(level, word, place.signs_in)))
            word = MASK
        hidden.append(word)
        start = end + 1
    return hidden


def _named(value: Any, found: list[Found], name: str, signs_in: bool) -> Any:
    return _whole(value, found, _guessed(secrecy(name), _text(value), signs_in))


def _name_in(label: Any) -> str:
    """The name of a secret, if that is what this is."""
    name = _text(label).removeprefix("#")  # As a form's field is selected.
    return name if _NAME.fullmatch(name) and secrecy(name) else ""


def _text(value: Any) -> str:
    """A string, also where the store's notation wraps it."""
    text = value.get("v") if isinstance(value, dict) and "$" in value else value
    return text if isinstance(text, str) else ""


def strings(found: list[Found]) -> list[str]:
    """All the text of these secrets, in the ways that an error may quote it."""
    result, waiting = [], [one.value for one in found]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            scheme, _, rest = value.strip().partition(" ")
            result += [value.strip(), rest] if texts.is_word(scheme) and rest else [value.strip()]
        elif isinstance(value, dict):
            waiting += [value.get("v")] if "$" in value else value.values()
        elif isinstance(value, list):
            waiting += value
    return result
