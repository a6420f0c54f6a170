"""What each difference between two schemas means, at one place in the arguments or the result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from lameduck.core.contracts import meaning
from lameduck.core.contracts.canonical import fingerprint
from lameduck.core.contracts.change import Change, Severity, change, show
from lameduck.core.contracts.limits import Constraint
from lameduck.core.contracts.matching import Matcher
from lameduck.core.contracts.prose import is_same_set, plain, stated_default
from lameduck.core.contracts.shapes import MISSING, Form, Shape, includes

T = TypeVar("T")

_NOTHING: tuple[Any, ...] = (MISSING, None, "", [], {}, "[]", "{}")
"""The ways in which a default says that no value was given."""


@dataclass(frozen=True)
class Place:
    """Where the walk stands, and what it is judging there."""

    result: bool = False
    path: str = ""
    values: list[Any] | None = None  # What the call has here. None stands for every call.
    implied: bool = False  # The values are the server's own, for an argument that was left out.
    tool: str = ""
    writes: bool = True
    validated: bool = True  # The client checks a result against the old schema.
    new_arguments: frozenset[str] = frozenset()
    notes: tuple[Mapping[str, str], Mapping[str, str]] = field(default=({}, {}))

    def below(self, name: str, values: list[Any] | None = None, implied: bool = False) -> "Place":
        path = f"{self.path}.{name}" if self.path else name
        return replace(self, path=path, values=values, implied=implied or self.implied)

    def item(self, index: int | None, values: list[Any] | None) -> "Place":
        return replace(self, path=f"{self.path}[{'' if index is None else index}]", values=values)

    def holding(self, values: list[Any]) -> "Place":
        return replace(self, values=values)

    def order(self, old: T, new: T) -> tuple[T, T]:
        """(sender, receiver) from (old, new), and back. The client is the one out of date."""
        return (new, old) if self.result else (old, new)

    def omits(self, name: str) -> bool:
        return self.values is None or any(name not in value for value in self.values)

    def passes(self, name: str) -> bool:
        return self.values is None or any(name in value for value in self.values)

    def descriptions(self, old: Form, new: Form) -> tuple[list[str], list[str]]:
        """With what the tool's own description says of this argument."""
        before, after = ([note[self.path]] if self.path in note else [] for note in self.notes)
        return old.descriptions + before, new.descriptions + after

    def says(self, severity: Severity, old: Any, new: Any, what: str) -> Change:
        root, noun = ("result", "result field") if self.result else ("arguments", "argument")
        subject = (
            f"The {noun} `{self.path}`"
            if self.path
            else "The result"
            if self.result
            else "The input"
        )
        return change(severity, f"{root}.{self.path}".rstrip("."), old, new, f"{subject} {what}")

    def breaks(self, old: Any, new: Any, what: str, remedy: str) -> Change:
        if self.result and self.validated:
            remedy = "A client that holds the old schema rejects the result after the tool has run"
        elif self.result:
            remedy = "Check what reads the result"
        return self.says("breaking", old, new, f"{what}. {remedy}.")


def alternatives(
    old: Shape, new: Shape, place: Place, lost: list[Form], matcher: Matcher
) -> Iterator[Change]:
    """Changes to the types and fixed values. `lost` are the sender's forms with no counterpart."""
    if place.implied:
        return
    sender, receiver = place.order(old, new)
    if place.values is None:
        narrower = bool(lost) or _has_more(sender, receiver, matcher)
    else:
        narrower = bool(lost) or any(
            _lists(old, value, matcher) and not _lists(new, value, matcher)
            for value in place.values
        )
    if narrower or (place.values is None and _has_more(receiver, sender, matcher)):
        before, after = _summary(old), _summary(new)
        if before == after and lost:
            kinds = " or ".join(dict.fromkeys(map(_kind, lost)))
            what = f"may now also be {kinds}" if place.result else f"may no longer be {kinds}"
            yield place.breaks(before, after, what, "Pass a value that fits")
            return
        what = f"was {before} and is now {after}"
        if narrower:
            yield place.breaks(before, after, what, "Pass a value that fits")
        else:
            yield place.says("harmless", before, after, f"{what}.")
    if old.unresolved != new.unresolved:
        what = f"referred to {show(old.unresolved)} and now to {show(new.unresolved)}"
        yield place.breaks(old.unresolved, new.unresolved, what, "These cannot be compared")
    was_deprecated, is_deprecated = (x.annotation("deprecated") is True for x in (old, new))
    if place.values is None and is_deprecated and not was_deprecated:
        yield place.says("behaviour-changing", False, True, "is now marked as deprecated.")


def _lists(shape: Shape, value: Any, matcher: Matcher) -> bool:
    forms = matcher.forms_for(shape, value)
    return any(form.values is None or fingerprint(value) in form.values for form in forms)


def _has_more(shape: Shape, other: Shape, matcher: Matcher) -> bool:
    """Whether `shape` allows a type or a fixed value that `other` does not."""
    unlisted = [form.type for form in other.forms if form.values is None]
    listed = {key for form in other.forms for key in form.values or ()}
    for form in shape.forms:
        if any(includes(wide, form.type) for wide in unlisted):
            continue
        values = form.values or _EVERY_VALUE.get(form.type)
        if not values or any(
            key not in listed and not _lists(other, value, matcher) for key, value in values.items()
        ):
            return True
    return False


_EVERY_VALUE: dict[str, dict[str, Any]] = {
    "null": {fingerprint(None): None},
    "boolean": {fingerprint(value): value for value in (True, False)},
}


def _summary(shape: Shape) -> str:
    types = list(dict.fromkeys(form.type for form in shape.forms if form.values is None))
    if values := [value for form in shape.forms for value in (form.values or {}).values()]:
        types.insert(0, f"one of {show(values)}")
    return "anything" if len(types) == 6 and not values else " or ".join(types) or "not allowed"


def _kind(form: Form) -> str:
    """What tells one alternative from the others of its type."""
    for name, shape in form.properties.items():
        if name in form.tags and (values := shape.forms[0].values):
            return f"an object whose `{name}` is one of {show(list(values.values()))}"
    return f"an object with {show(list(form.properties))}" if form.properties else form.type


def form(old: Form, new: Form, place: Place) -> Iterator[Change]:
    """Changes to the limits and the description of one alternative."""
    if not place.implied:
        yield from _limits(old, new, place)
        yield from _encoding(old, new, place)
        yield from _description(old, new, place)


def _limits(old: Form, new: Form, place: Place) -> Iterator[Change]:
    sender, receiver = place.order(old, new)
    tighter, looser = _unmet(sender, receiver), _unmet(receiver, sender)
    for subject, limits in (looser | tighter).items():
        before, after = (
            {k: v for x in side.limits if x.subject == subject for k, v in x.schema.items()} or None
            for side in (old, new)
        )
        if before and after and limits[0].keyword == "oneOf" and place.values is None:
            continue  # Its options are compared one by one.
        what = f"had {_limit(before)} and now has {_limit(after)}"
        values = place.values if place.values is not None else (sender.values or {}).values()
        fails = subject in tighter and any(
            not all(limit.admits(value) for limit in limits)
            and all(limit.admits(value) for limit in sender.limits if limit.subject == subject)
            for value in values
        )
        if fails or (subject in tighter and not values):
            yield place.breaks(before, after, what, "Pass a value within it")
        elif place.values is None:
            yield place.says("harmless", before, after, f"{what}.")


def _unmet(given: Form, wanted: Form) -> dict[object, list[Constraint]]:
    """The limits of `wanted` that those of `given` do not make sure of, by subject."""
    given.schema.spend(len(given.limits) * len(wanted.limits) // 16)
    unmet: dict[object, list[Constraint]] = {}
    for limit in wanted.limits:
        if not any(own.implies(limit, given.type == "integer") for own in given.limits):
            unmet.setdefault(limit.subject, []).append(limit)
    return unmet


def _limit(keywords: dict[str, Any] | None) -> str:
    return f"the limit {show(keywords)}" if keywords else "no such limit"


def _encoding(old: Form, new: Form, place: Place) -> Iterator[Change]:
    for keyword, before in old.encodings.items():
        after = new.encodings.get(keyword, before)
        judged = any(limit.keyword == keyword for limit in new.limits)
        if before != after and not judged and (place.values is None or place.writes):
            what = f"had the {keyword} {show(before)} and now has {show(after)}."
            yield place.says("behaviour-changing", before, after, what)


def _description(old: Form, new: Form, place: Place) -> Iterator[Change]:
    before, after = place.descriptions(old, new)
    if place.values is not None and old.descriptions and place.path not in place.notes[1]:
        before = old.descriptions  # A docstring that went away only repeated them.
    said, says = set(map(plain, before)), set(map(plain, after))
    if said != says and (place.values is None or _means_another_thing(before, after, place)):
        was, now = (" ".join(dict.fromkeys(texts)) or None for texts in (before, after))
        what = (
            f"was {f'described as {show(was)}' if was else 'not described'} and is now "
            f"{f'described as {show(now)}' if now else 'not described'}."
        )
        remedy = "" if place.result else " Check that the value still means what was intended."
        yield place.says("behaviour-changing", was, now, what + remedy)


def _means_another_thing(before: list[str], after: list[str], place: Place) -> bool:
    if not place.path:
        return False
    after = meaning.without_kept_limits(before, after, place.values or [])
    if place.writes:
        # Words that describe it for the first time have only the tool's name to differ from.
        name = place.path if before else f"{place.path} {place.tool}"
        return meaning.differs(before, after, name, place.new_arguments)
    return meaning.contradicts(before, after)


def properties(old: Form, new: Form, place: Place) -> Iterator[Change]:
    """Properties that came, went, became required or have another default."""
    sender, receiver = place.order(old, new)
    old.schema.spend(len(old.properties) + len(new.properties) if place.values is None else 0)
    for name in dict.fromkeys([*old.names, *new.names]):
        here = place.below(name)
        states = _state(name, old, place), _state(name, new, place)
        if states == ("optional", "optional") and place.omits(name) and not place.result:
            yield from _default(
                old.properties[name], new.properties[name], replace(here, values=place.values)
            )
        if place.implied or states[0] == states[1]:
            continue
        what = f"was {states[0] or 'not declared'} and is now {states[1] or 'gone'}"
        given, wanted = place.order(*states)
        if wanted == "required" and given != "required" and place.omits(name):
            yield here.breaks(*states, what, "Pass it")
        elif is_gone(name, sender, receiver, place) and place.passes(name):
            yield here.breaks(*states, what, "The server may ignore it, so do not rely on it")
        elif place.values is None:
            severity: Severity = "harmless" if states[1] else "behaviour-changing"
            yield here.says(severity, *states, f"{what}.")
    closes = sender.rest.forms and not receiver.rest.forms
    if closes and not place.implied and place.validated:
        yield from _closed(sender, receiver, place)


def _state(name: str, form: Form, place: Place) -> str | None:
    shape = form.properties.get(name)
    # zod 4 lists an argument that has a default as required, and still fills it in.
    is_filled_in = shape and not place.result and shape.default not in (MISSING, None)
    if name in form.required and not is_filled_in:
        return "required"
    return "optional" if shape else None


def is_gone(name: str, sender: Form, receiver: Form, place: Place) -> bool:
    """Whether the sender declares a property that the receiver has no use or no room for."""
    if name not in sender.properties or name in receiver.properties or not place.validated:
        return False
    return not receiver.rest.forms or (not place.result and (receiver.declares or not place.path))


def _closed(sender: Form, receiver: Form, place: Place) -> Iterator[Change]:
    states = place.order("open", "closed")
    what = (
        f"{'now allows' if place.result else 'no longer allows'} properties that it does not list"
    )
    if place.values is None and not sender.open:
        yield place.says("harmless", *states, f"{what}.")
    elif place.values is None or any(
        name not in sender.properties and name not in receiver.properties
        for value in place.values
        for name in value
    ):
        yield place.breaks(*states, what, f"Pass only {show(list(receiver.properties))}")


def _default(old: Shape, new: Shape, place: Place) -> Iterator[Change]:
    before, after = old.default, new.default
    texts = place.descriptions(old.forms[0], new.forms[0]) if old.forms and new.forms else ([], [])
    if is_same_set(before, after, " ".join([place.path, *texts[0], *texts[1]])):
        return
    if before in _NOTHING and after in _NOTHING:
        if not meaning.omission_differs(*texts):
            return
        before, after = map(stated_default, texts)
        if None in (before, after) or before == after:
            yield from _omission(texts, place)
            return
    elif before is MISSING or after is MISSING:
        # Generators differ in whether they spell out an empty default.
        declared = after if before is MISSING else before
        if declared is MISSING or not declared:
            return
        forms = (old if before is MISSING else new).forms
        if forms and stated_default(forms[0].descriptions) in (declared, show(declared)):
            return
    if fingerprint(before) != fingerprint(after):
        was, now = ("no stated value" if v is MISSING else show(v) for v in (before, after))
        remedy = "Pass it explicitly" + (
            "." if before is MISSING else f": {was} is the old meaning."
        )
        what = f"defaulted to {was} and now defaults to {now}. {remedy}"
        before, after = (None if value is MISSING else value for value in (before, after))
        yield place.says("behaviour-changing", before, after, what)
    elif before and meaning.unit_differs(*texts):
        yield from _omission(texts, place)


def _omission(texts: tuple[list[str], list[str]], place: Place) -> Iterator[Change]:
    """For a call. The whole contract's changes hold the description already."""
    if place.values is not None:
        was, now = map(" ".join, texts)
        what = f"was described as {show(was)} and is now described as {show(now)}."
        yield place.says("behaviour-changing", was, now, f"{what} Pass it explicitly.")
