"""Which alternative a value takes, and which alternative of another schema answers to it."""

from typing import Any

from lameduck.core.contracts.canonical import fingerprint
from lameduck.core.contracts.shapes import MAX_DEPTH, Form, Shape, TooComplex, includes, type_of


class Matcher:
    """Remembers its answers, so that nested unions cost a product and not a power."""

    def __init__(self) -> None:
        self._accepted: dict[tuple[Form, int], bool] = {}
        self._sketches: dict[tuple[Form, int], int] = {}

    def forms_for(self, shape: Shape, value: Any) -> list[Form]:
        """The forms that a value is most likely meant as, whether or not it is valid."""
        kind = type_of(value)
        forms = [form for form in shape.candidates(value) if includes(form.type, kind)]
        if len(forms) > 1:
            forms = [form for form in forms if self.accepts(form, value)] or forms
        if len(forms) > 1 and isinstance(value, dict):
            known = [sum(name in form.properties for name in value) for form in forms]
            most = max(known)
            forms = [form for form, count in zip(forms, known, strict=True) if count == most]
        return forms

    def accepts(self, form: Form, value: Any, depth: int = 0) -> bool:
        if depth > MAX_DEPTH:
            raise TooComplex
        if (key := (form, id(value))) not in self._accepted:
            self._accepted[key] = self._accepts(form, value, depth)
        return self._accepted[key]

    def _accepts(self, form: Form, value: Any, depth: int) -> bool:
        if not includes(form.type, type_of(value)):
            return False
        if form.values is not None and fingerprint(value) not in form.values:
            return False
        below: list[tuple[Shape, Any]] = []
        if form.type == "object":
            if any(name not in value for name in form.required):
                return False
            below = [(form.properties.get(name, form.rest), value[name]) for name in value]
        elif form.type == "array":
            below = [(form.item(index), item) for index, item in enumerate(value)]
        return all(
            not shape.nodes
            or any(self.accepts(f, member, depth + 1) for f in shape.candidates(member))
            for shape, member in below
        ) and all(limit.admits(value) for limit in form.limits)

    def closest(self, form: Form, others: list[Form]) -> Form:
        """The one of `others` that most likely is `form` in another release."""
        if len(others) == 1:
            return others[0]
        form.schema.spend(len(others) // 16)
        others = [other for other in others if not form.excludes(other)] or others
        return max(others, key=lambda other: self._likeness(form, other))

    def _likeness(self, form: Form, other: Form) -> tuple[int, ...]:
        shared = form.properties.keys() & other.properties.keys()
        same = (
            self._sketch_of(form.properties[name], 1) == self._sketch_of(other.properties[name], 1)
            for name in shared
        )
        return (
            self._sketch(form, 3) == self._sketch(other, 3),
            other.values is None,
            len(shared) + sum(same),
            -len(set(other.required) - set(form.required)),
            -len({x.key for x in other.limits} - {x.key for x in form.limits}),
        )

    def _sketch(self, form: Form, depth: int) -> int:
        if (key := (form, depth)) not in self._sketches:
            below = {"[]": form.item(0), "*": form.rest, **form.properties} if depth else {}
            self._sketches[key] = hash(
                (
                    form.type,
                    frozenset(form.values or ()),
                    frozenset(form.required),
                    frozenset(limit.key for limit in form.limits),
                    frozenset((name, self._sketch_of(s, depth - 1)) for name, s in below.items()),
                )
            )
        return self._sketches[key]

    def _sketch_of(self, shape: Shape, depth: int) -> int:
        return hash(frozenset(self._sketch(form, depth) for form in shape.forms))
