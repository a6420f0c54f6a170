"""The comparison of whole tool definitions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from lameduck.core.contracts import meaning
from lameduck.core.contracts.canonical import fingerprint
from lameduck.core.contracts.change import SEVERITIES, Change, change, show
from lameduck.core.contracts.prose import apart_from, entries, plain
from lameduck.core.contracts.rules import Place
from lameduck.core.contracts.shapes import TooComplex, part
from lameduck.core.contracts.walk import walk
from lameduck.core.drafts.announcing import without_notice

Tool = Mapping[str, Any]

# From the mildest to the most destructive.
_CONDUCTS = (
    "read-only",
    "an idempotent, non-destructive write",
    "a non-destructive write",
    "an idempotent write that may destroy data",
    "a write that may destroy data",
)
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint")


def effect_of(tool: Tool) -> Literal["read", "idempotent", "write"]:
    """The effect that a tool's annotations claim. With none, it is a write."""
    if _hint(tool, "readOnlyHint") is True:
        return "read"
    return "idempotent" if _hint(tool, "idempotentHint") is True else "write"


def digest(tool: Tool) -> str:
    """Names a contract. Titles, icons, `_meta`, layout and the order of keys do not count."""
    schemas = [fingerprint(tool.get(key), "schema") for key in ("inputSchema", "outputSchema")]
    terms = [tool.get("name"), plain(_description(tool)), _conduct(tool), _open_world(tool)]
    return fingerprint([*terms, _needs_task(tool), *schemas])[:32]


def compare(old: Tool, new: Tool) -> list[Change]:
    """Every change from one definition to another, the breaking ones first."""
    if _identical(old, new):
        return []
    changes = [*_conduct_changes(old, new), *_tool_changes(old, new)]
    changes += _schema_changes(old, new, "inputSchema", Place(notes=_notes(old, new)))
    changes += _result_changes(old, new)
    if not changes and fingerprint({**old, "_meta": 0}) != fingerprint({**new, "_meta": 0}):
        message = "Only titles, extensions or the spelling of the definition changed."
        changes = [change("harmless", "definition", None, None, message)]
    return _in_order(changes)


def compare_call(
    old: Tool,
    new: Tool,
    arguments: Mapping[str, Any] | None,
    *,
    validated: bool = True,
    pinned: bool = False,
) -> list[Change]:
    """The changes that make this call mean something else. With none, the call may go ahead.

    Unless the result is ``validated`` by the old schema, it may gain fields. Where a person has
    ``pinned`` the old definition, the tool's description may say nothing new.
    """
    if _identical(old, new):
        return []
    whole = [*_conduct_changes(old, new), *_result_changes(old, new, validated)]
    place = Place(
        values=[dict(arguments) if isinstance(arguments, Mapping) else {}],
        tool=str(new.get("name", "")),
        writes=_may_write(new),
        new_arguments=_argument_names(new) - _argument_names(old),
        notes=_notes(old, new),
    )
    changes = _schema_changes(old, new, "inputSchema", place)
    texts = _own_words(old, new)
    if texts[0] != texts[1] and (
        meaning.tool_differs(*texts) or (pinned and meaning.says_more(*texts))
    ):
        changes += [found for found in _tool_changes(old, new) if found.path == "description"]
    return _in_order(changes + [found for found in whole if found.severity == "breaking"])


def _may_write(tool: Tool) -> bool:
    """For its wording alone. Many tools that only read have no annotations."""
    if _hint(tool, "readOnlyHint") is None and _hint(tool, "destructiveHint") is None:
        return not meaning.plainly_reads(str(tool.get("name", "")))
    return effect_of(tool) != "read"


def _identical(old: Any, new: Any) -> bool:
    try:
        return old is new or repr(old) == repr(new)  # Not ==, to which 1 is True.
    except RecursionError:
        return fingerprint(old) == fingerprint(new)


def _in_order(changes: Iterable[Change]) -> list[Change]:
    unique = {(found.path, found.message): found for found in changes}
    return sorted(unique.values(), key=lambda c: (SEVERITIES.index(c.severity), c.path))


def _schema_changes(old: Tool, new: Tool, key: str, place: Place) -> list[Change]:
    before, after = old.get(key), new.get(key)
    same = fingerprint(before, "schema") == fingerprint(after, "schema")
    if same and place.notes[0] == place.notes[1]:
        return []
    try:
        return list(walk(before, after, place))
    except (TooComplex, RecursionError):
        what = "has a changed schema that is too large or too deeply nested to compare."
        return [] if same else [place.says("breaking", None, None, what)]


def _result_changes(old: Tool, new: Tool, validated: bool = True) -> list[Change]:
    place = Place(result=True, validated=validated)
    had, has = (isinstance(tool.get("outputSchema"), dict) for tool in (old, new))
    if had and has:
        return _schema_changes(old, new, "outputSchema", place)
    if had:
        return [place.breaks("a schema", None, "no longer has a schema", "")]
    return [place.says("harmless", None, "a schema", "now has a schema.")] if has else []


def _conduct_changes(old: Tool, new: Tool) -> Iterator[Change]:
    before, after = _conduct(old), _conduct(new)
    if before != after:
        worse = _CONDUCTS.index(after) > _CONDUCTS.index(before)
        less_repeatable = effect_of(new) == "write" != effect_of(old)
        what = f"The tool was {before} and is now {after}."
        if worse and _is_correction(old, new):
            what = f"The tool's annotations said that it was {before}, and now say {after}."
            yield change("behaviour-changing", "annotations", before, after, what)
        elif worse:
            remedy = "Check that this is still wanted."
            yield change("breaking", "annotations", before, after, f"{what} {remedy}")
        elif less_repeatable:
            yield change("behaviour-changing", "annotations", before, after, what)
        else:
            yield change("harmless", "annotations", before, after, what)


def _is_correction(old: Tool, new: Tool) -> bool:
    """Whether the annotations only admit what the tool's name or an argument says in words."""
    if all(_hint(new, name) is None for name in _HINTS):
        return False
    if meaning.plainly_acts(str(old.get("name", "")), _description(old)):
        always_could = _hint(old, "destructiveHint") is not False and effect_of(old) != "read"
        changed = meaning.acts_anew if always_could else meaning.says_more
        return not changed(*_own_words(old, new))
    arguments = part(new.get("inputSchema"), "properties", dict) or {}
    saves = any(
        meaning.saves_a_file(part(it, "description", str) or "") for it in arguments.values()
    )
    explained = saves and effect_of(old) == "read" and _hint(new, "destructiveHint") is not True
    return explained and not meaning.acts_anew(*_own_words(old, new))


def _argument_names(tool: Tool) -> frozenset[str]:
    return frozenset(part(tool.get("inputSchema"), "properties", dict) or ())


def _own_words(old: Tool, new: Tool) -> tuple[str, str]:
    """The descriptions less what they say of single arguments, which is judged with those."""
    names = _argument_names(old) | _argument_names(new)
    return apart_from(_description(old), names), apart_from(_description(new), names)


def _tool_changes(old: Tool, new: Tool) -> Iterator[Change]:
    before, after = _description(old), _description(new)
    if plain(before) != plain(after):
        message = f"The tool was described as {show(before)} and is now described as {show(after)}."
        yield change("behaviour-changing", "description", before, after, message)
    if _open_world(new) and not _open_world(old):
        message = "The tool may now reach systems outside its own."
        yield change("behaviour-changing", "annotations.openWorldHint", False, True, message)
    if _needs_task(new) and not _needs_task(old):
        message = "The tool must now be called as a task."
        yield change("breaking", "execution.taskSupport", None, "required", message)


def _hint(tool: Tool, name: str) -> Any:
    return part(tool.get("annotations"), name, bool)


def _conduct(tool: Tool) -> str:
    effect = effect_of(tool)
    if effect == "read":
        return _CONDUCTS[0]
    return _CONDUCTS[1 + (effect == "write") + 2 * (_hint(tool, "destructiveHint") is not False)]


def _open_world(tool: Tool) -> bool:
    return _hint(tool, "openWorldHint") is not False


def _needs_task(tool: Tool) -> bool:
    return bool(part(tool.get("execution"), "taskSupport", str) == "required")


def _description(tool: Tool) -> str:
    return without_notice(text) if isinstance(text := tool.get("description"), str) else ""


def _notes(old: Tool, new: Tool) -> tuple[dict[str, str], dict[str, str]]:
    return entries(_description(old)), entries(_description(new))
