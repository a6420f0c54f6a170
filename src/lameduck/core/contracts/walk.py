"""The one walk over two schemas: along the values of one call, or along all that they allow."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from lameduck.core.contracts import rules
from lameduck.core.contracts.change import Change
from lameduck.core.contracts.matching import Matcher
from lameduck.core.contracts.rules import Place
from lameduck.core.contracts.shapes import MISSING, Form, Schema, Shape, includes, part, type_of


class _Visit(NamedTuple):
    old: Shape
    new: Shape
    place: Place


def walk(old: Any, new: Any, start: Place) -> Iterator[Change]:
    """The changes from one schema to another. Raises TooComplex past the limits.

    Without values, each pair of shapes is visited once, at its shortest path. With values, all
    that stand at one path go through it together, so a long array costs one visit.
    """
    schemas = Schema(old), Schema(new)
    old_root, new_root = (_root(schema, start) for schema in schemas)
    matcher = Matcher()
    queue = deque([_Visit(old_root, new_root, start)])
    seen: set[tuple[Shape, Shape]] = set()
    while queue:
        visit = queue.popleft()
        if not (visit.old.nodes or visit.new.nodes):
            continue
        if visit.place.values is None or visit.place.implied:
            if visit[:2] in seen:
                continue
            seen.add(visit[:2])
            schemas[0].spend(len(visit.old.forms))
        pairs, lost = _pair(visit, matcher)
        yield from rules.alternatives(*visit, lost, matcher)
        for old_form, new_form, place in pairs:
            yield from rules.form(old_form, new_form, place)
            if old_form.type == "object":
                yield from rules.properties(old_form, new_form, place)
                queue.extend(_properties(old_form, new_form, place))
            elif old_form.type == "array":
                queue.extend(_items(old_form, new_form, place))


def _root(schema: Schema, start: Place) -> Shape:
    """Arguments are always an object. A result may be anything."""
    is_object = not start.result or part(schema.root, "properties", dict) is not None
    return schema.shape([schema.root, {"type": "object"} if is_object else True])


def _pair(visit: _Visit, matcher: Matcher) -> tuple[list[tuple[Form, Form, Place]], list[Form]]:
    """Each form that a sender may use with the receiver's form for it, and those that have none."""
    old, new, place = visit
    if place.values is None:
        sender, receiver = place.order(old, new)
        pairs, lost = [], []
        for form in sender.forms:
            if others := [f for f in receiver.forms if _may_answer(form, f)]:
                pairs.append((*place.order(form, matcher.closest(form, others)), place))
            else:
                lost.append(form)
        return _without_strangers(pairs, lost, place, matcher)
    groups: dict[tuple[Form, Form | None], list[Any]] = {}
    partners: dict[tuple[Form, ...], Form] = {}
    for value in place.values:
        # A value that the old schema had no place for was not planned by it.
        if forms := [form for form in matcher.forms_for(old, value) if form.has_place_for(value)]:
            others = matcher.forms_for(new, value)
            if others and (key := (forms[0], *others)) not in partners:
                partners[key] = matcher.closest(forms[0], others)
            groups.setdefault((forms[0], partners[key] if others else None), []).append(value)
    return (
        [(a, b, place.holding(values)) for (a, b), values in groups.items() if b],
        [form for form, other in groups if other is None],
    )


def _without_strangers(
    pairs: list[tuple[Form, Form, Place]], lost: list[Form], place: Place, matcher: Matcher
) -> tuple[list[tuple[Form, Form, Place]], list[Form]]:
    """Of several forms with one counterpart, those that cannot meet it are other alternatives."""
    senders: dict[Form, list[Form]] = {}
    for old, new, _ in pairs:
        sender, receiver = place.order(old, new)
        senders.setdefault(receiver, []).append(sender)
    strangers: dict[Form, None] = {}
    for receiver, forms in senders.items():
        if len(forms) > 1 and receiver.type == "object":
            own = matcher.closest(receiver, forms)
            for form in forms:
                lacks = receiver.required.keys() - form.properties.keys()
                if form is not own and (form.excludes(receiver) or lacks & own.properties.keys()):
                    strangers[form] = None
    kept = [pair for pair in pairs if place.order(pair[0], pair[1])[0] not in strangers]
    return kept, [*lost, *strangers]


def _may_answer(form: Form, other: Form) -> bool:
    if form.values is not None:
        return any(includes(other.type, type_of(value)) for value in form.values.values())
    return includes(other.type, form.type)


def _properties(old: Form, new: Form, place: Place) -> Iterator[_Visit]:
    if place.values is None:
        sender, receiver = place.order(old, new)
        for name, shape in sender.properties.items():
            if name in receiver.properties or (receiver.rest.forms and not receiver.declares):
                other = receiver.properties.get(name, receiver.rest)
                yield _Visit(*place.order(shape, other), place.below(name))
        if sender.rest.forms and receiver.rest.forms and sender.open:
            yield _Visit(old.rest, new.rest, place.below("*"))
            for name in receiver.properties.keys() - sender.properties.keys():
                yield _Visit(
                    *place.order(sender.rest, receiver.properties[name]), place.below(name)
                )
        return
    passed: dict[str | None, list[Any]] = {}
    for value in place.values:
        for name, member in value.items():
            # The keys of a map are the caller's data, so they stay out of paths.
            declared = name in old.properties or name in new.properties
            passed.setdefault(name if declared else None, []).append(member)
    for key, values in passed.items():
        if key is None:
            if new.rest.forms:
                yield _Visit(old.rest, new.rest, place.below("*", values))
        elif not rules.is_gone(key, old, new, place):
            shapes = old.properties.get(key, old.rest), new.properties.get(key, new.rest)
            # Whoever passes an argument that is new has read its description.
            writes = place.writes and key in old.properties
            yield _Visit(*shapes, replace(place.below(key, values), writes=writes))
    for name, shape in old.properties.items():
        if name in new.properties and place.omits(name) and (value := _implied(shape)) is not None:
            yield _Visit(shape, new.properties[name], place.below(name, [value], implied=True))


def _implied(shape: Shape) -> dict[str, Any] | None:
    """The object that the server makes up for an omitted argument, whose own defaults apply."""
    if shape.default is MISSING:
        return {} if [form.type for form in shape.forms] == ["object"] else None
    return shape.default if isinstance(shape.default, dict) else None


def _items(old: Form, new: Form, place: Place) -> Iterator[_Visit]:
    positions = max(old.positions, new.positions)
    for index in range(positions + 1):
        last = index == positions
        values = place.values and [
            item for value in place.values for item in value[index : None if last else index + 1]
        ]
        if values != []:
            yield _Visit(
                old.item(index), new.item(index), place.item(None if last else index, values)
            )
