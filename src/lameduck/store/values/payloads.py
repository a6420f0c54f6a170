"""A draft's payload as it is stored: encrypted if it holds a secret, before a masked copy."""

from msgspec import json

from lameduck.core.secrets.known import replaced
from lameduck.core.secrets.values import Found, hide, strings
from lameduck.store import keys
from lameduck.store.values import codec
from lameduck.store.values.results import tells_something

_ENCRYPTED = b"encrypted "
"""No JSON starts so, and no owner can therefore send a payload that would be decrypted."""


def write(body: bytes) -> bytes:
    found: list[Found] = []
    hidden = hide(json.decode(body), found) if codec.may_hold_secret(body) else None
    if not any(map(tells_something, found)):
        return body
    shown = json.encode(replaced(hidden, strings(found)))
    return b"%b%b %b" % (_ENCRYPTED, codec.encrypt(body, keys.signer()).encode(), shown)


def read(stored: bytes, *, or_masked: bool = False) -> bytes:
    """Raises `codec.OtherKey` if this process cannot decrypt it, unless the copy will do."""
    if not stored.startswith(_ENCRYPTED):
        return stored
    _, box, shown = stored.split(b" ", 2)
    body = codec.decrypt(box.decode())
    if body is None and not or_masked:
        raise codec.OtherKey
    return body or shown
