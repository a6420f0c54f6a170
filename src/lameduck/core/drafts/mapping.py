"""How a migration makes a successor's payload out of an old one."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from lameduck.core.drafts.payload import Invalid, encode

if TYPE_CHECKING:
    from lameduck.core.drafts.shape import Shape


class FieldMap:
    """``fields`` says which old field each new one comes from. Nothing is carried over unasked."""

    def __init__(
        self,
        old: "Shape",
        new: "Shape",
        fields: Mapping[str, str],
        fill: Mapping[str, Any],
        drop: Collection[str],
    ) -> None:
        if isinstance(drop, str):
            raise TypeError(f"drop must be a set of fields, such as {{{drop!r}}}")
        if not isinstance(fields, Mapping) or not isinstance(fill, Mapping):
            raise TypeError("fields and fill must be mappings, as in fields={'body': 'note'}")
        self.new, self.fields, self.fill = new, dict(fields), dict(fill)
        self.taken = {*fields.values(), *drop}
        _known(old, self.taken, "old")
        _known(new, {*fields, *fill}, "new")
        if left := sorted(old.schema.get("properties", {}).keys() - self.taken):
            raise ValueError(f"Say what becomes of {', '.join(left)}: map it, or drop it.")
        try:
            encode(self.fill)
        except Invalid as fault:
            raise ValueError(f"The values to fill in cannot be stored: {fault}.") from None

    def apply(self, payload: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """The new payload, and whether its owner must review it."""
        moved = {new: payload[old] for new, old in self.fields.items() if old in payload}
        if self.fill.keys() - moved.keys() or payload.keys() - self.taken:
            return self.fill | moved, True
        try:
            self.new.check(encode(moved).value)
        except Invalid:
            return moved, True
        return moved, False


def _known(shape: "Shape", names: set[str], side: str) -> None:
    known = shape.schema.get("properties", {})
    if known and (strange := sorted(names - known.keys())):
        raise ValueError(
            f"The {side} contract has no field {strange[0]!r}. Its fields: {', '.join(known)}."
        )
