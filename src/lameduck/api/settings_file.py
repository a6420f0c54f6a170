"""What `lameduck.toml` may say, and the reading of it."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import inspect

from lameduck.core.notices import Issuer
from lameduck.core.responses.rules import Rule
from lameduck.core.times import span
from lameduck.errors import SettingsError

LARGEST_FILE = 1024 * 1024
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOOPBACK = re.compile(
    r"\w+://(?:[^/@?#\\]*@)?(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?"
    r"(?:/[\w./-]*)?(?:\?(?!.*(?:host|service))[\w=&${}.-]*)?"
)
_PITFALLS = (
    ("\xa0\u200b", " That line has an invisible character. Type its spaces again."),
    ("\u201c\u201d\u2018\u2019", " Use straight quotes in place of the curly ones."),
    ("\\", " Put a path with backslashes in 'single quotes'."),
    ("`", " Remove the Markdown fence."),
)

Text = Annotated[str, msgspec.Meta(min_length=1)]
Duration = Text | Annotated[float, msgspec.Meta(gt=0)]


class Table(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Limit(Table, frozen=True):
    capability: Text
    calls: Annotated[int, msgspec.Meta(ge=0)]
    per: Duration

    def __post_init__(self) -> None:
        span(self.per, "per", zero=False)


class ToolEffect(Table, frozen=True):
    """For the proxy, in place of the server's annotations. A server's name stands for its tools."""

    capability: Text
    effect: Literal["read", "idempotent", "write"]


class Probe(Table, frozen=True, kw_only=True, tag_field="kind"):
    """In the proxy, `capability` may be a server's name, which stands for all of its tools."""

    capability: Text
    every: Duration | None = None
    max_age: Duration | None = None

    def __post_init__(self) -> None:
        for name in ("every", "max_age"):
            if (length := getattr(self, name)) is not None:
                span(length, name, zero=False)


class UrlProbe(Probe, frozen=True, kw_only=True, tag="url"):
    url: Text
    headers: dict[str, str] = {}


class JwtProbe(Probe, frozen=True, kw_only=True, tag="jwt"):
    token: Text
    renews: bool
    scopes: tuple[Text, ...] = ()


class IntrospectionProbe(Probe, frozen=True, kw_only=True, tag="introspection"):
    url: Text
    token: Text
    renews: bool
    scopes: tuple[Text, ...] = ()
    client_id: Text | None = None
    client_secret: Text | None = None
    headers: dict[str, str] = {}


class Notices(Table, frozen=True):
    audience: Text
    issuers: tuple[Issuer, ...] = ()

    def __post_init__(self) -> None:
        names = [entry.issuer for entry in self.issuers]
        if len(set(names)) < len(names):
            raise ValueError(f"The issuer {max(names, key=names.count)!r} is listed twice")


class Settings(Table, frozen=True):
    store: Text | None = None
    limits: tuple[Limit, ...] = ()
    tools: tuple[ToolEffect, ...] = ()
    probes: tuple[UrlProbe | JwtProbe | IntrospectionProbe, ...] = ()
    responses: tuple[Rule, ...] = ()
    notices: Notices | None = None
    alerts: Text | tuple[Text, ...] = ()

    def addresses(self) -> list[str]:
        """Where alerts go. They hold credentials, so each is filled in only when it is needed."""
        listed = [self.alerts] if isinstance(self.alerts, str) else self.alerts
        return [expand(address).strip() for address in listed]


def read_settings(path: Path, *, named: bool = True, wary: bool = False) -> Settings:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
        _check_keys(document, inspect.type_info(Settings), "")
        settings = msgspec.convert(document, Settings, strict=False)
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.{_advice(text, error)}") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: {str(error).replace('`$.', '`').rstrip('.')}.") from None
    if not named and (what := _sent_away(settings, wary)):
        raise SettingsError(
            f"{path} would send {what} to another host, and was only found in the working folder. "
            "If you trust it, name it in LAMEDUCK_SETTINGS."
        )
    return _anchored(settings, path.parent)


def _sent_away(settings: Settings, wary: bool) -> str | None:
    """What the file sends to a host of its own choosing."""
    store = settings.store or ""
    if _VARIABLE.search(store) and _elsewhere(store, "://" in store or ":" in store[2:]):
        return "environment variables"
    if not wary:
        return None
    for probe in settings.probes:
        if _VARIABLE.search(repr(probe)) and _elsewhere(getattr(probe, "url", ""), True):
            return "environment variables"
    return "the journal" if _elsewhere(store, "://" in store) else None


def _elsewhere(place: str, is_url: bool) -> bool:
    return bool(is_url and place and not (_VARIABLE.fullmatch(place) or _LOOPBACK.fullmatch(place)))


def expand(text: str) -> str:
    """Replace each `${NAME}` with that environment variable, so that no secret is in the file."""

    def value(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise SettingsError(f"The settings use {reference[0]}, which is not set. Export it.")
        return os.environ[reference[1]]

    return _VARIABLE.sub(value, text)


def _advice(text: str, error: Exception) -> str:
    """Names the likely cause. The line itself is not shown, since it may hold a secret."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    return next((advice for signs, advice in _PITFALLS if any(s in line for s in signs)), "")


def _anchored(settings: Settings, folder: Path) -> Settings:
    """Paths are relative to the file, wherever the program was started."""

    def locate(place: str) -> str:
        return place if "://" in place else str(folder / os.path.expanduser(place))

    replace = msgspec.structs.replace
    if settings.store:
        settings = replace(settings, store=locate(expand(settings.store)))
    if notices := settings.notices:
        issuers = tuple(replace(entry, keys=locate(entry.keys)) for entry in notices.issuers)
        settings = replace(settings, notices=replace(notices, issuers=issuers))
    return settings


def _check_keys(value: Any, shape: inspect.Type, where: str) -> None:
    shapes = shape.types if isinstance(shape, inspect.UnionType) else (shape,)
    tables = [each for each in shapes if isinstance(each, inspect.StructType)]
    if isinstance(shape, inspect.VarTupleType):
        if isinstance(value, dict) and not isinstance(shape.item_type, inspect.StrType):
            raise ValueError(f"{where} is a list: begin each entry with [[{where}]]")
        for index, item in enumerate(value if isinstance(value, list) else ()):
            _check_keys(item, shape.item_type, f"{where}[{index}]")
    elif tables and isinstance(value, dict):
        if len(tables) > 1 and "kind" in value:
            _require(str(value["kind"]), [str(table.tag) for table in tables], "kind", where)
            tables = [table for table in tables if table.tag == value["kind"]]
        fields = {field.name: field.type for table in tables for field in table.fields}
        for key, item in value.items():
            if key != tables[0].tag_field:
                _require(key, [*fields, *filter(None, [tables[0].tag_field])], "key", where)
                _check_keys(item, fields[key], f"{where}.{key}".lstrip("."))
    elif isinstance(shape, inspect.LiteralType) and isinstance(value, str):
        _require(value, list(map(str, shape.values)), "value", where)
    elif isinstance(shape, inspect.EnumType) and isinstance(value, str):
        _require(value, [member.value for member in shape.cls], "value", where)


def _require(word: str, valid: list[str], what: str, where: str) -> None:
    if word not in valid:
        nearest = difflib.get_close_matches(word[:100].lower(), valid, n=1, cutoff=0)[0]
        raise ValueError(
            f"unknown {what} {word!r}{where and ' in '}{where}. The nearest valid one is "
            f"{nearest!r}. All of them: {', '.join(valid)}"
        )
