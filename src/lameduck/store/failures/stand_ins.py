"""What a replayed error holds in place of an SDK's own objects."""

import json
from types import SimpleNamespace
from typing import Any

OBJECT = "__object__"
"""The one key of a stored mapping that holds an object's fields."""


class FieldsCopy(dict[str, Any]):
    """Of an SDK's data object, such as Stripe's ``error``."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class HeadersCopy(dict[str, Any]):
    """Its names are in lower case, and are found in any."""

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name.lower(), default)


class ResponseCopy(SimpleNamespace):
    """Slack's is read by subscript."""

    def __bool__(self) -> bool:
        """One of `requests` is false for an error."""
        return bool(getattr(self, "ok", True))

    def json(self) -> Any:
        return json.loads(self.text)

    @property
    def content(self) -> bytes:
        return str(self.text).encode()

    def __getitem__(self, name: str) -> Any:
        return self.data.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self.data.get(name, default)


def response_from(shown: dict[str, Any]) -> ResponseCopy:
    response = ResponseCopy(**shown | {"headers": HeadersCopy(shown.get("headers") or {})})
    if "request" in shown:
        response.request = FieldsCopy(shown["request"])
    return response


def with_objects(value: Any, *, is_inside: bool = False) -> Any:
    if isinstance(value, list):
        return [with_objects(item, is_inside=is_inside) for item in value]
    if not isinstance(value, dict):
        return value
    if OBJECT in value:
        return with_objects(value[OBJECT], is_inside=True)
    fields = {name: with_objects(item, is_inside=is_inside) for name, item in value.items()}
    return FieldsCopy(fields) if is_inside else fields
