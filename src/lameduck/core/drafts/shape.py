"""The shape of a contract's drafts: a dataclass, a Pydantic model or a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from lameduck.core.contracts import compare
from lameduck.core.contracts.canonical import Role, fingerprint, role_below
from lameduck.core.drafts import secret_fields
from lameduck.core.drafts.payload import Invalid, Payload, encode
from lameduck.core.masks import scrubbed

Schema = dict[str, Any]


class Shape:
    def __init__(self, shape: type | Mapping[str, Any]) -> None:
        import jsonschema_rs

        self._make: Callable[[bytes], Any] | None = None
        self._is_pydantic = hasattr(shape, "__pydantic_validator__")
        if isinstance(shape, Mapping):
            self.schema: Schema = {"type": "object", **json.loads(json.dumps(dict(shape)))}
        elif not isinstance(shape, type):
            raise TypeError(f"A shape is a dataclass, a model or a JSON Schema, not {shape!r:.80}")
        elif self._is_pydantic:
            from pydantic import TypeAdapter

            adapter: TypeAdapter[Any] = TypeAdapter(shape)
            self.schema, self._make = _of_class(adapter.json_schema()), adapter.validate_json
        else:
            self.schema = _of_class(msgspec.json.schema(shape))
            self._make = msgspec.json.Decoder(shape).decode
        if self.schema.get("type") != "object":
            raise TypeError(f"A draft is an object with fields, which {shape!r:.80} is not.")
        try:
            self._validator = jsonschema_rs.validator_for(self.schema, offline=True, mask="it")
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"The shape is not a usable schema: {scrubbed(str(error))}") from None
        self.revision = fingerprint(_bare(self.schema), "schema")[:16]

    def check(self, value: Any) -> None:
        """Only the schema checks the JSON, so no code of the application runs."""
        if not self._validator.is_valid(value):
            raise Invalid(
                "; ".join(
                    _at(error.instance_path, error.message)
                    for error in islice(self._validator.iter_errors(value), 5)
                )
            )

    def read(self, payload: Payload) -> Any:
        """The payload as the contract's class, whose own checks run too."""
        self.check(payload.value)
        try:
            return self._make(payload.body) if self._make else payload.value
        except ValueError as error:
            listed = error.errors() if hasattr(error, "errors") else [{"loc": (), "msg": error}]
            raise Invalid("; ".join(_at(one["loc"], one["msg"]) for one in listed[:5])) from None

    def secrets(self, value: Any, instance: Any = None) -> secret_fields.Secrets:
        """Of a payload's ``value``. Only its ``instance`` shows a ``Secret[int]`` to be one."""
        found = secret_fields.by_schema(self.schema, value)
        if self._is_pydantic and (typed := secret_fields.by_type(instance)):
            with suppress(Invalid):
                found |= secret_fields.leaves(encode(typed).value)
        return found


def _at(path: Any, message: object) -> str:
    where = ".".join(map(str, path))
    return scrubbed(f"{where}: {message}" if where else str(message), 200)


def incompatibilities(old: Schema, new: Schema) -> list[str]:
    """Why a draft that was made under ``old`` might not mean the same under ``new``."""
    changes = compare({"inputSchema": _bare(old)}, {"inputSchema": _bare(new)})
    return [change.message for change in changes if change.severity != "harmless"]


def rewrite(node: Any, change: Callable[[Schema], Schema], role: Role = "schema") -> Any:
    """A copy of a schema in which ``change`` has been through every schema inside it."""
    if isinstance(node, list):
        return [rewrite(item, change, role) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: rewrite(item, change, role_below(role, key)) for key, item in node.items()}
    return change(copy) if role == "schema" else copy


def _bare(schema: Schema) -> Any:
    return rewrite(
        schema, lambda one: {k: v for k, v in _as_validated(one).items() if k != "description"}
    )


def _as_validated(schema: Schema) -> Schema:
    """Nothing fills in a draft's required field, whatever default it has."""
    properties, required = schema.get("properties"), schema.get("required")
    if not (isinstance(properties, dict) and isinstance(required, list)):
        return schema
    bare = {
        name: {k: v for k, v in field.items() if k != "default"}
        for name, field in properties.items()
        if name in required and isinstance(field, dict)
    }
    return {**schema, "properties": properties | bare}


def _of_class(schema: Schema) -> Schema:
    """A class would drop an unknown field silently, so its schema refuses one."""
    if "$ref" in schema:
        defs, root = schema["$defs"], schema["$ref"].rpartition("/")[2]
        recursive = json.dumps(schema["$ref"]) in json.dumps(defs)
        schema = dict(defs[root] if recursive else defs.pop(root))
        schema |= {"$defs": defs} if defs else {}
    closed: Schema = rewrite(
        schema, lambda one: {"additionalProperties": False} | one if "properties" in one else one
    )
    return closed
