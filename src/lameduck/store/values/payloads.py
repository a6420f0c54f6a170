"""A draft's payload as it is stored: encrypted if it holds a secret, before a masked copy."""

from typing import Any

from msgspec import json

from lameduck.core.drafts.secret_fields import Secrets, leaves, masking
from lameduck.core.secrets.known import replaced
from lameduck.core.secrets.names import Secrecy
from lameduck.core.secrets.values import MASK, Found, hide, strings
from lameduck.store import keys
from lameduck.store.values import codec
from lameduck.store.values.results import tells_something

_ENCRYPTED = b"encrypted "
"""No JSON starts so, and no owner can therefore send a payload that would be decrypted."""


def search(body: bytes, declared: Secrets) -> tuple[Any, list[Found]]:
    """Its masked copy and its secrets, with those that its shape has ``declared``."""
    found = [Found(str(one), Secrecy.SECRET) for one in declared]
    if not (found or codec.may_hold_secret(body)):
        return None, []
    return hide(masking(json.decode(body), declared), found), found


def write(body: bytes, declared: Secrets) -> bytes:
    hidden, found = search(body, declared)
    if not (declared or any(map(tells_something, found))):
        return body
    shown = json.encode(replaced(hidden, strings(found)))
    return b"%b%b %b" % (_ENCRYPTED, codec.encrypt(body, keys.signer()).encode(), shown)


def read(stored: bytes, *, or_masked: bool = False) -> bytes:
    """Raises `codec.OtherKey` if this process cannot decrypt it, unless the copy will do."""
    if not stored.startswith(_ENCRYPTED):
        return stored
    _, box, copy = stored.split(b" ", 2)
    body = codec.decrypt(box.decode())
    if body is None and not or_masked:
        raise codec.OtherKey
    return body or copy


def shown(stored: bytes) -> bytes:
    """The masked copy, if it has one."""
    return stored.split(b" ", 2)[2] if stored.startswith(_ENCRYPTED) else stored


def masked_in(stored: bytes, value: Any) -> Secrets:
    """The fields of its ``value`` that were taken for secrets when it was stored."""
    if not stored.startswith(_ENCRYPTED):
        return frozenset()
    found, waiting = [], [(value, json.decode(shown(stored)))]
    while waiting:
        one, copy = waiting.pop()
        if copy == MASK:
            found.append(one)
        elif isinstance(one, dict) and isinstance(copy, dict):
            waiting += ((item, copy.get(key, MASK)) for key, item in one.items())
        elif isinstance(one, list) and isinstance(copy, list):
            waiting += zip(one, copy, strict=False)
    return leaves(found)
