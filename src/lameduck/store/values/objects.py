"""Which objects a call is about: the rows among its arguments, and the one whose method it is.

Their `traits` end a digest, as in ``9f2c…#customer.id=41d7…``. Only those that both of two digests
have are compared. So a row that has been saved since, or a step from before there were such marks,
is still the same call.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any
from urllib.parse import quote

from lameduck.core.secrets.declared import Declared
from lameduck.core.secrets.known import KnownSecrets
from lameduck.core.secrets.names import Secrecy
from lameduck.store.values import arguments, marks, records, traits
from lameduck.store.values.arguments import OBJECTS, Written


def ending(
    written: Written,
    bound: Mapping[str, object],
    salt: str,
    declared: Declared,
    known: KnownSecrets,
) -> str:
    """What follows the digest of the arguments."""
    parts = []
    for name, some in (written.objects | {name: [one] for name, one in bound.items()}).items():
        if name in declared.credentials:
            continue
        for trait, values in _by_trait(some).items():
            value = values[0] if len(values) == 1 else values
            if name in written.unordered:
                value = sorted(values, key=repr)
            one = arguments.write({trait.rpartition(".")[2]: value}, declared)
            told = one.secrets(Secrecy.UNCLEAR)
            mark = marks.covering(one.digest_with(salt, told), told)
            if name in declared.secrets or known.guessable_in(one.compared):
                mark = marks.keyed(mark)
            number = f"*{len(values)}" if len(values) > 1 else ""
            if trait not in declared.credentials:
                parts.append(f"{quote(f'{name}.{trait}', errors='replace')}{number}={mark}")
    return OBJECTS + "&".join(parts) if parts else ""


def _by_trait(some: Iterable[object]) -> Mapping[str, list[Any]]:
    values = defaultdict(list)
    for one in some:
        for trait, value in traits.lasting(one).items():
            values[trait].append(value)
    return values


def is_anonymous(value: Any, depth: int = 0) -> bool:
    """Whether nothing but its type would be compared."""
    written = arguments.search({"item": value})
    if depth > 3 or not written.objects or any(map(traits.of, written.objects["item"])):
        return False
    if written.objects["item"][0] is value:
        is_unnamed = isinstance(value, FunctionType) and "<" in value.__qualname__
        return is_unnamed or b'"like"' not in written.compared
    parts = records.fields(value) or value
    inside = parts.values() if isinstance(parts, Mapping) else parts
    return isinstance(inside, Iterable) and all(is_anonymous(one, depth + 1) for one in inside)


def pass_for_each_other(one: Any, other: Any) -> bool:
    """Whether two objects differ, and only in what is not compared."""
    if type(one) is not type(other) or "id" in (told := traits.of(one)) or not told:
        return False
    is_alike = told == traits.of(other)
    is_alike &= arguments.search({"": one}).compared == arguments.search({"": other}).compared
    return is_alike and _data_of(one) != _data_of(other)


def _data_of(value: Any) -> bytes:
    return arguments.search({"held": getattr(value, "__dict__", None)}).compared
