"""Which objects a call is about: the rows among its arguments, and the one whose method it is.

Their `traits` end a digest, as in ``9f2c…#customer.id=41d7…``. Only those that both of two digests
have are compared. So a row that has been saved since, or a step from before there were such marks,
is still the same call.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from lameduck.core.secrets.declared import Declared
from lameduck.core.secrets.known import KnownSecrets
from lameduck.core.secrets.names import Secrecy, secrecy
from lameduck.store.values import arguments, marks, records, traits
from lameduck.store.values.arguments import OBJECTS, Written


def ending(
    written: Written | None,
    bound: Mapping[str, object],
    salt: str,
    declared: Declared,
    known: KnownSecrets,
) -> str:
    """What follows the digest of the arguments, which need not be ``written`` if they are plain."""
    found = {name: traits.of(one) for name, one in bound.items()}
    if written:
        for name in written.objects.keys() - found.keys():
            found[name] = _together(written.objects[name], name in written.unordered)
        found = dict(sorted(found.items()))
    parts = []
    for name, told in found.items():
        for trait, value in told.items():
            is_short = type(value) is int or (type(value) is str and len(value) < 100)
            marked = (_remembered if is_short else _marked)(name, trait, value, salt, declared)
            if marked:
                label, mark, body, is_secret = marked
                if is_secret or (known.written and known.guessable_in(body)):
                    mark = marks.keyed(mark)
                parts.append(f"{label}={mark}")
    return OBJECTS + "&".join(parts) if parts else ""


def _together(some: Sequence[object], is_unordered: bool) -> traits.Traits:
    """A trait that several have is named with their number, as ``id*3``."""
    values = defaultdict(list)
    for one in some:
        for trait, value in traits.of(one).items():
            values[trait].append(value)
    told = {}
    for trait, each in values.items():
        if len(each) == 1:
            told[trait] = each[0]
        else:
            told[f"{trait}*{len(each)}"] = sorted(each, key=repr) if is_unordered else each
    return told


def _marked(
    name: str, trait: str, value: Any, salt: str, declared: Declared
) -> tuple[str, str, bytes, bool] | None:
    """Its name in a digest, its mark, what that was made of, and whether it needs the key."""
    *holders, last = name, *trait.partition("*")[0].split(".")
    level = max(map(secrecy, holders))
    if level is Secrecy.CREDENTIAL or name in declared.credentials or last in declared.credentials:
        return None
    written = arguments.write({last: value}, declared)
    secrets = written.secrets(Secrecy.UNCLEAR)
    is_secret = level or name in declared.secrets or any(one.is_guessable for one in secrets)
    label = quote(f"{name}.{trait}", safe="*", errors="replace")
    return label, written.digest_with(salt, secrets), written.compared, bool(is_secret)


_remembered = lru_cache(256)(_marked)


def placed(item: Any) -> traits.Placed | None:
    """An item of a batch without keys, unless it is compared by its value anyway."""
    is_by_value = isinstance(item, (*traits.PLAIN, Mapping)) or records.fields(item) is not None
    return None if is_by_value else traits.Placed(item)


def is_anonymous(item: Any, depth: int = 0) -> bool:
    """Whether nothing but its type would be compared."""
    written = arguments.search({"item": item})
    if depth > 3 or not written.objects or any(map(traits.of, written.objects["item"])):
        return False
    if written.objects["item"][0] is item:
        is_told = depth == 0 and traits.of(traits.Placed(item))
        return not is_told and b'"like"' not in written.compared
    parts = records.fields(item) or item
    inside = parts.values() if isinstance(parts, Mapping) else parts
    return isinstance(inside, Iterable) and all(is_anonymous(one, depth + 1) for one in inside)
