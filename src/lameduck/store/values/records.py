"""Taking apart and making again the classes that only hold data."""

from functools import cache
from types import SimpleNamespace
from typing import Any, cast

from msgspec import NODEFAULT, structs


def _names(kind: Any) -> list[str] | None:
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    if hasattr(kind, "__struct_fields__"):
        return list(kind.__struct_fields__)
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def fields(value: Any) -> dict[str, Any] | None:
    """The fields of a data class, attrs class, Struct, named tuple or Pydantic model."""
    if hasattr(type(value), "model_construct"):
        # A default that was never set is left out where it will come back the same.
        declared = type(value).model_fields
        return {
            name: item
            for name, item in value
            if name in value.model_fields_set
            or name not in declared
            or item is not declared[name].default
        }
    if type(value) is SimpleNamespace:
        return dict(vars(value))
    names = _names(type(value))
    if names is None:
        return None
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


@cache
def defaults(kind: Any) -> dict[str, Any]:
    """The default of each field that has one, in a data class, Struct or named tuple."""
    declared: Any
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        declared, missing = dataclasses.fields(kind), cast(object, dataclasses.MISSING)
    elif hasattr(kind, "__struct_fields__"):
        declared, missing = structs.fields(kind), NODEFAULT
    else:
        return dict(getattr(kind, "_field_defaults", {}))
    return {
        field.name: field.default if field.default is not missing else field.default_factory()
        for field in declared
        if field.default is not missing or field.default_factory is not missing
    }


def worked_out(value: Any) -> dict[str, Any]:
    """What a data class holds besides its fields, as its ``__post_init__`` may have set."""
    if not _is_plain(type(value)):
        return {}
    names = _names(type(value)) or ()
    return {
        name: item for name, item in getattr(value, "__dict__", {}).items() if name not in names
    }


def _is_plain(kind: Any) -> bool:
    return hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")


def make(kind: Any, values: dict[str, Any]) -> Any:
    if hasattr(kind, "model_construct"):
        missing = [n for n, f in kind.model_fields.items() if f.is_required() and n not in values]
        made = kind.model_construct(**values)
        if missing and not all(hasattr(made, name) for name in missing):
            raise TypeError(f"{kind.__name__} now needs {', '.join(missing)}")
        return made
    names = list(values) if kind is SimpleNamespace else _names(kind)
    if names is None:
        raise TypeError(f"{kind.__name__} is not a class of data")
    if kind.__module__.startswith("lameduck."):  # Its later fields are left out at their defaults.
        values = defaults(kind) | values
    if not _is_plain(kind) or set(names) != set(values):
        return kind(**values)
    # The values have been through __init__ once. Again, and a converter would apply twice.
    made = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(made, name, value)
    return made
