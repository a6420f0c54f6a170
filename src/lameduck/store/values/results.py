"""A result or saved state as it is stored: encrypted if it holds a secret, beside a masked copy.

The copy is for whoever only looks, and needs no key. Any other result is stored as it is.
"""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw, json

from lameduck.core.patterns import regex
from lameduck.core.secrets import texts
from lameduck.core.secrets.known import KnownSecrets, replaced
from lameduck.core.secrets.names import Secrecy, secrecy
from lameduck.core.secrets.values import MASK, Found, hide, strings
from lameduck.store import keys
from lameduck.store.values import codec, own_classes

BYTES = b'{"$":"byte'
"""Starts bytes, whose base64 shows no sign of a secret."""
_BYTES = re.compile(rb'\{"\$":"byte(?:s|array)","v":"([^"]*+)')
TELLING = re.compile("token|secret|pass|pw|key|auth|cred|cookie|jwt|bearer|otp|log.?in|sign.?in")
"""A name with none of these, in lower case, does not say that its result is a secret."""
_SIGNS_IN = re.compile(r"(?<![a-z])(?:log.?in|sign.?in|authenticate)(?:$|.(?:as|to|with|user)\b)")
_ACTS_ON_ONE = regex(
    r"(?<![a-z])(?:accept|change|check|clear|count|delete|expire|forgot|list|remove|reset|revoke"
    r"|save|send|set|store|update|valid(?:ate)?|verify)(?![a-z])"
)
_NAMES_ONE = regex(
    r"(?:token|secret|pass|word|wd|pw|phrase|key|auth|authorization|cred|credential|cookie|jwt"
    r"|bearer|otp|code|header|value|string|pair)s?[^a-z]*$"
)
"""As ``get_password`` does, and not ``get_password_policy``."""
_AN_ID = regex(r"(?<!session)(?<!session_)(?:^|_)(?:id|arn)$")
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!\d{4}-\d\d-\d\dT)[\w.~+/=-]{12,}")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_SHORTEST_TOKEN = 6
_NO_SECRETS = KnownSecrets()


def write(value: Any, known: KnownSecrets | None = None, *names: str) -> bytes:
    """``names`` are those of its step and tool, or of the state. ``known`` learns its secrets."""
    return protected(codec.dump(value, WRITER), known, *names)


def protected(body: bytes, known: KnownSecrets | None, *names: str) -> bytes:
    """`write`, for a value that `WRITER` has written."""
    if TELLING.search(" ".join(names).lower()) and _is_named_a_secret(body, names):
        body = b'{"$":"secret","v":%b}' % body
    known = KnownSecrets() if known is None else known
    if codec.may_hold_secret(body) or BYTES in body or known.quoted_in(body):
        return _encrypted_if_secret(body, known)
    return body


def read(body: bytes, known: KnownSecrets, near: Mapping[str, Any] | None = None) -> Any:
    """The value again. Raises `codec.OtherKey` if this process cannot decrypt it."""
    if body.startswith(codec.ENCRYPTED):
        body = codec.decrypted(body)
        known.add(strings(_search(body)[1]))
    return codec.load(body, near)


def without_known(arguments: bytes, known: KnownSecrets, keep: Mapping[str, Any]) -> bytes:
    """Stored arguments, masked where they quote a known secret. Those in ``keep`` are read back."""
    if not known.quoted_in(arguments):
        return arguments

    def without(name: Any, written: Any) -> Any:
        if not known.quoted_in(body := json.encode(written)):
            return written
        shown = replaced(codec.unmasked(body), known.to_mask_in(body))
        masked = {"$": "masked", "v": Raw(codec.dump(shown))}
        if isinstance(name, str) and name in keep:
            with suppress(codec.Unstorable):
                return masked | {"box": codec.encrypt(codec.dump(keep[name]), keys.signer())}
        return masked

    named = json.decode(arguments)
    if "$" in named:
        return json.encode(named | {"v": [[name, without(name, one)] for name, one in named["v"]]})
    return json.encode({name: without(name, one) for name, one in named.items()})


def is_locked(body: bytes) -> bool:
    """Whether it was encrypted with a key that this process lacks."""
    return _in_full(body) is None


def compared(body: bytes) -> Any:
    """As plain JSON, with its secrets where this process has the key. Never to be shown."""
    return codec.unmasked(_in_full(body) or body)


def holds_any(body: bytes) -> bool:
    """For what its caller encrypts itself."""
    return codec.may_hold_secret(body) and bool(_search(body)[1])


def _in_full(body: bytes) -> bytes | None:
    try:
        return codec.decrypted(body)
    except codec.OtherKey:
        return None


def _is_named_a_secret(body: bytes, names: tuple[str, ...]) -> bool:
    """As is the result of ``get_token``, and a token in that of ``login`` or ``reset_password``."""
    value = json.decode(body)
    if isinstance(value, bool | None) or (isinstance(value, str) and texts.is_word(value)):
        return False
    telling = [_spelled(name) for name in names if secrecy(name)]
    is_report = isinstance(value, dict) and not value.keys().isdisjoint(("ok", "status", "success"))
    gives_one = any(_NAMES_ONE.search(one) and not _ACTS_ON_ONE.search(one) for one in telling)
    if gives_one and not is_report:
        return True
    if not any(_SIGNS_IN.search(name.lower().replace("_", " ")) for name in names):
        if not telling:
            return False
        if isinstance(value, dict) and "$" not in value:
            value = [one for key, one in value.items() if not _AN_ID.search(_spelled(key))]
    is_one_word = isinstance(value, str) and len(value) >= _SHORTEST_TOKEN and " " not in value
    leaves = strings([Found(value, Secrecy.UNCLEAR)])
    return (is_one_word and "://" not in value) or any(map(_TOKEN.fullmatch, leaves))


def _spelled(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _encrypted_if_secret(body: bytes, known: KnownSecrets) -> bytes:
    hidden, found = _search(body, known)
    if not found and not known.quoted_in(body):
        return body
    secrets = strings(found)
    shown = replaced(codec.unmasked(json.encode(hidden)), [*known.to_mask_in(body), *secrets])
    known.add(secrets)
    box = codec.encrypt(body, keys.signer()).encode()
    return b'%b%b","v":%b}' % (codec.ENCRYPTED, box, codec.dump(shown))


def _search(body: bytes, known: KnownSecrets = _NO_SECRETS) -> tuple[Any, list[Found]]:
    """The masked value, and the secrets that it held."""
    found: list[Found] = []

    def in_bytes(written: re.Match[bytes]) -> bytes:
        content, before = b64decode(written[1]), len(found)
        if _is_mostly_text(content):
            hide(content.decode(errors="replace"), found)
        if len(found) == before and known.quoted_in(content):
            found.append(Found(MASK, Secrecy.SECRET))
        return b'{"$":"bytes","v":"' + (MASK.encode() if len(found) > before else b"")

    # Bytes are in base64, where nothing would be seen. They are shown only if all is well.
    hidden = hide(json.decode(_BYTES.sub(in_bytes, body)), found)
    return hidden, [one for one in found if tells_something(one)]


def _is_mostly_text(content: bytes) -> bool:
    """In an image or an archive, some pattern would match by chance."""
    start = content[:1000].decode(errors="replace")
    return start.count("\ufffd") * 10 <= len(start)


def tells_something(found: Found) -> bool:
    """Not an empty ``password``, nor the ``token`` of a model's output or the time to its first."""
    if found.is_wording:
        return False
    if isinstance(found.value, dict) and found.value.get("type") in ("string", "integer"):
        return False  # A schema's property.
    if isinstance(found.value, str) and _TIME.fullmatch(found.value):
        return False
    if isinstance(found.value, int):
        return found.secrecy is Secrecy.SECRET
    if isinstance(found.value, str) and found.secrecy is Secrecy.UNCLEAR:
        return len(found.value) >= _SHORTEST_TOKEN
    return bool(found.value) and not isinstance(found.value, float)


class _SecretTypeWriter(codec.Writer):
    """Also writes what its type calls a secret, such as a ``SecretStr``."""

    def other(self, value: Any, depth: int) -> Any:
        if not hasattr(type(value), "get_secret_value"):
            return super().other(value, depth)
        name = own_classes.stored_name(type(value))
        return {"$": "secret", "class": name, "v": self.write(value.get_secret_value(), depth)}


WRITER = _SecretTypeWriter()
