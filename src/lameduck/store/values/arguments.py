"""A call's arguments: what is stored of them, and whether two calls are the same.

A digest is that of the masked arguments. Where they held secrets it goes on with a mark for each
argument whose secrets are compared, as in ``9f2c….token=41d7…``. So a refusal can name the argument
that differs, and a step still matches after that argument has been declared a credential.
Each part that covers a guessable secret is keyed, as `marks` says. Last comes what `objects` adds.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from types import FunctionType
from typing import Any, cast
from urllib.parse import quote, unquote

from msgspec import Struct, json

from lameduck.core.secrets import texts
from lameduck.core.secrets.declared import UNDECLARED, Declared
from lameduck.core.secrets.names import Secrecy, secrecy_in_format_1
from lameduck.core.secrets.values import LABELLED, MASK, Found, hide, label_of, strings
from lameduck.store import keys
from lameduck.store.values import codec, marks, results, rows

OBJECTS = "#"
_BASES: tuple[type, ...] = (int, float, bytes, list, tuple)
_AUTH_CLASS = re.compile(r"(?:Auth|Credentials?)$")
_OF_ONE_ISSUE = {
    *("iat", "exp", "nbf", "jti", "nonce", "sid"),
    *("auth_time", "at_hash", "uti", "rh", "aio"),
}
_FORMAT_1_URL = re.compile(r"[\w+.-]{1,40}://[^/\s:@]{0,200}:([^/\s@]{1,500})@")


class Written(Struct):
    body: bytes
    """What may be stored."""
    compared: bytes
    """The same, without any encrypted copy."""
    found: dict[str, list[Found]] = {}
    """By argument."""
    objects: dict[str, list[object]] = {}
    """By argument, the rows, and whatever else is not written by its value."""
    unordered: set[str] = set()
    """The arguments that may give their objects in any order."""

    def digest(self, salt: str, *, reads: bool = False, quotes_one: bool = False) -> str:
        """A write is the same after its credential was renewed. A read is not: it may see more.

        ``quotes_one`` says that a guessable secret stands in it where nothing marks it.
        """
        digest = codec.digest(salt, self.compared)
        digest = marks.keyed(digest) if quotes_one else digest
        if not self.found:
            return digest
        parts = []
        for name, found in self.found.items():
            if told := [one for one in found if reads or one.secrecy is not Secrecy.CREDENTIAL]:
                values = json.encode([one.value if reads else _lasting(one) for one in told])
                mark = marks.covering(codec.digest(salt, values), told)
                parts.append(f"{quote(name, errors='replace')}={mark}")
        return f"{digest}.{'&'.join(parts)}"

    def secrets(self, up_to: Secrecy = Secrecy.CREDENTIAL) -> list[Found]:
        """A `SECRET` surely tells one write from another, and an `UNCLEAR` one may."""
        return [one for some in self.found.values() for one in some if one.secrecy <= up_to]

    def digest_with(self, salt: str, told: list[Found]) -> str:
        """In one part, which covers only these of its secrets."""
        values = json.encode([_lasting(one) for one in told]) if self.found else b""
        return codec.digest(salt, self.compared + values)


def _lasting(found: Found) -> Any:
    """What stays of a token when it is renewed, where it says so."""
    renewable = found.secrecy is Secrecy.UNCLEAR and isinstance(found.value, str)
    said = texts.claims(found.value) if renewable else {}
    lasting = sorted((name, said[name]) for name in said.keys() - _OF_ONE_ISSUE)
    return ascii(lasting) if "sub" in said else found.value


def write(
    named: Mapping[str, Any], declared: Declared = UNDECLARED, keep: Collection[str] = ()
) -> Written:
    """Those in ``keep`` will be read back, so what masking took of them is stored encrypted."""
    if declared is UNDECLARED and (plain := codec.plain_arguments(named)):
        return Written(plain, plain)
    return search(named, declared, keep)


def search(
    named: Mapping[str, Any],
    declared: Declared = UNDECLARED,
    keep: Collection[str] = (),
    *,
    with_likely: bool = True,
    whole_rows: bool = True,
) -> Written:
    """`write`, for a caller that has tried `codec.plain_arguments` already.

    Without ``whole_rows`` a row is only its type, since its own step may change it.
    """
    compared, stored, secrets, objects, unordered = {}, {}, {}, {}, set()
    for name in sorted(named):
        writer = _ArgumentWriter() if whole_rows else _WriterWithoutRows()
        value = writer.write_quickly(named[name])
        if writer.objects:
            objects[name] = writer.objects
            unordered |= {name} if writer.has_sorted else set()
        found: list[Found] = []
        if level := declared.secrecy(name):
            value, found = MASK, [Found(value, level)]
        elif name in LABELLED and label_of(named):
            value, found = MASK, [Found(value, Secrecy.SECRET)]
        else:
            value = hide(value, found, name, named, with_likely=with_likely)
        compared[name] = stored[name] = {"$": "masked", "v": value} if found else value
        if found:
            secrets[name] = found
            if name in keep and name not in declared.credentials:
                with suppress(codec.Unstorable):
                    box = codec.encrypt(codec.dump(named[name], results.WRITER), keys.signer())
                    stored[name] = stored[name] | {"box": box}
    body = _encode(compared)
    return Written(
        body if stored == compared else _encode(stored), body, secrets, objects, unordered
    )


def as_compared(written: Written, named: Mapping[str, Any], declared: Declared) -> Written:
    has_rows = any(rows.is_row(one) for some in written.objects.values() for one in some)
    return search(named, declared, whole_rows=False) if has_rows else written


def _encode(by_name: dict[str, Any]) -> bytes:
    if all(name.isascii() and name != "$" for name in by_name):
        return json.encode(by_name)
    pairs = [[_ArgumentWriter().write(name), value] for name, value in by_name.items()]
    return json.encode({"$": "dict", "v": sorted(pairs, key=json.encode)})


def secrets_in(named: Mapping[str, Any], declared: Declared = UNDECLARED) -> list[str]:
    """What an error of this call must not quote."""
    found = write(named, declared).secrets()
    for value in named.values():
        if _AUTH_CLASS.search(type(value).__name__):
            held = getattr(value, "__dict__", {}).values()
            found += [Found(one, Secrecy.CREDENTIAL) for one in held if isinstance(one, str)]
    return strings(found) + [str(one.value) for one in found if type(one.value) is int]


def protected(digest: str, value: Any) -> str:
    """How a digest of the whole of this value may be stored."""
    return marks.covering(digest, write({"whole": value}).secrets())


def differing(old: str, new: str, ignored: Collection[str] = ()) -> list[str] | None:
    """The arguments whose secrets differ between two digests. None if anything else does."""
    (before, old_marks), (now, new_marks) = _parts(old), _parts(new)
    if not marks.equal(before, now) or _has_secrets(old) != _has_secrets(new):
        return None
    if other_objects(old, new):
        return None
    names = sorted({*old_marks, *new_marks}.difference(ignored))
    return [one for one in names if not marks.equal(old_marks.get(one, ""), new_marks.get(one, ""))]


def locked(old: str, new: str, ignored: Collection[str] = ()) -> list[str] | None:
    """The arguments that only another key could compare. None if the calls surely differ."""
    before, old_marks = _parts(old)
    if marks.has_other_key(before):
        return []
    names = differing(old, new, ignored)
    is_open = names and all(marks.has_other_key(old_marks.get(name, "")) for name in names)
    return names if is_open else None


def _parts(digest: str) -> tuple[str, dict[str, str]]:
    start, _, rest = digest.partition(OBJECTS)[0].partition(".")
    return start, _by_name(rest)


def _by_name(written_marks: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in written_marks.split("&") if part)
    return {unquote(name): mark for name, _, mark in pairs}


def _has_secrets(digest: str) -> bool:
    return "." in digest.partition(OBJECTS)[0]


def other_objects(old: str, new: str) -> list[str]:
    """The traits that show two calls to be about different objects, as ``customer.id``."""
    before, now = (_by_name(digest.partition(OBJECTS)[2]) for digest in (old, new))
    both = sorted(before.keys() & now.keys())
    return [name.partition("*")[0] for name in both if not marks.equal(before[name], now[name])]


def same(old: str, new: str) -> bool:
    return differing(old, new) == []


def is_same_call(
    old: str, salt: str, named: Mapping[str, Any], declared: Declared, *, reads: bool
) -> bool:
    """Whether a digest is of this call, though by format 1, fewer rules or no declaration.

    It may still be about `other_objects`.
    """
    if "." not in old:
        body, secrets = as_in_format_1(named, reads=reads)
        if old == codec.digest(salt, body, secrets):
            return True
    ignored = () if reads else declared.credentials
    forms = (
        search(named, declaration, with_likely=with_likely, whole_rows=whole_rows)
        for whole_rows in (True, False)
        for declaration in {declared, UNDECLARED}
        for with_likely in (True, False)
    )
    return any(differing(old, one.digest(salt, reads=reads), ignored) == [] for one in forms)


def as_in_format_1(named: Mapping[str, Any], *, reads: bool) -> tuple[bytes, bytes]:
    """What a format 1 store took its digest of: the masked arguments, and some of their secrets."""
    writer = _Format1Writer({Secrecy.SECRET, Secrecy.CREDENTIAL} if reads else {Secrecy.SECRET})
    body = json.encode(writer.write(named))
    return body, json.encode(writer.secrets) if writer.secrets else b""


class _AlikeWriter(codec.Writer):
    """Writes equal arguments alike, and never fails."""

    def __init__(self) -> None:
        self.inside: set[int] = set()

    def write(self, value: Any, depth: int = 0) -> Any:
        if type(value) is str and value.isascii():
            return value
        if id(value) in self.inside:
            return self.opaque(value, "it holds itself")
        self.inside.add(id(value))
        written = super().write(value, depth)
        self.inside.discard(id(value))
        return written

    def fields(self, value: Mapping[str, Any], depth: int) -> dict[str, Any]:
        return {key: self.field(key, value[key], depth) for key in sorted(value)}

    def besides(self, record: Any, depth: int) -> dict[str, Any]:
        return {}

    def unordered(self, items: list[Any]) -> list[Any]:
        return sorted(items, key=json.encode)

    def other(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self.write("".join(value), depth)
        for base in _BASES:
            if isinstance(value, base):
                return self.write(base(value), depth)
        if isinstance(value, Mapping):
            return self.write(dict(value), depth)
        return super().other(value, depth) | _likeness(value)

    def opaque(self, value: Any, why: str) -> Any:
        """A client or a connection: only its type is known. Its repr could hold a credential."""
        return {"$": "opaque", "v": f"<{type(value).__qualname__}>"}


class _ArgumentWriter(_AlikeWriter):
    """Also lays open what `hide` has to see: text in bytes, and what its type calls a secret."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: list[object] = []
        self.has_sorted = False

    def write_quickly(self, argument: Any) -> Any:
        """Plain JSON only needs its keys sorted."""
        if type(argument) in (dict, list) and codec.is_plain([argument]):
            return json.decode(json.encode(argument, order="deterministic"))
        return self.write(argument, 1)

    def write(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is bytes and value.isascii():
            return {"$": "ascii", "v": value.decode()}
        if kind is bytes or kind is bytearray:
            with suppress(UnicodeDecodeError):
                if texts.spans(text := value.decode()):
                    return {"$": "ascii", "v": text}
        if hasattr(kind, "get_secret_value"):
            return {"$": "secret", "v": self.write(value.get_secret_value(), depth + 1)}
        written = super().write(value, depth)
        is_record = type(written) is dict and written.get("$") == "record"
        if is_record and rows.is_row(value):
            self.objects.append(value)
        is_jar = kind.__name__.endswith(("Cookies", "CookieJar"))
        if is_jar or (is_record and _AUTH_CLASS.search(kind.__name__)):
            return {"$": "secret", "v": written}
        return written

    def unordered(self, items: list[Any]) -> list[Any]:
        self.has_sorted = True
        return super().unordered(items)

    def opaque(self, value: Any, why: str) -> Any:
        self.objects.append(value)
        return super().opaque(value, why)


class _WriterWithoutRows(_ArgumentWriter):
    def write(self, value: Any, depth: int = 0) -> Any:
        return self.opaque(value, "") if rows.is_row(value) else super().write(value, depth)


class _Format1Writer(_AlikeWriter):
    def __init__(self, telling: set[Secrecy]) -> None:
        super().__init__()
        self.telling = telling
        self.secrets: list[Any] = []

    def write(self, value: Any, depth: int = 0) -> Any:
        if type(value) is str and "@" in value and (found := _FORMAT_1_URL.match(value)):
            if Secrecy.CREDENTIAL in self.telling:
                self.secrets.append(super().write(found[1]))
            rest = value[: found.start(1)] + MASK + value[found.end(1) :]
            return {"$": "masked", "v": super().write(rest)}
        return super().write(value, depth)

    def field(self, key: Any, value: Any, depth: int) -> Any:
        if isinstance(key, str) and (level := secrecy_in_format_1(key)):
            if level in self.telling:
                self.secrets.append(self.write(value, depth))
            return {"$": "masked", "v": MASK}
        return self.write(value, depth)


def _likeness(value: Any) -> dict[str, str]:
    """What tells a class, a function, or a value that compares by its content from another."""
    text = ""
    with suppress(Exception):
        if isinstance(value, type | FunctionType):
            text = value.__qualname__
        elif cast(object, type(value).__eq__) is not object.__eq__:
            text = repr(value)
    if not text or " at 0x" in text or str(id(value)) in text:
        return {}
    return {"like": sha256(text.encode(errors="replace")).hexdigest()[:16]}
