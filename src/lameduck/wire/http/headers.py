"""The headers in which a modern request repeats parts of its body."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from lameduck.core.mcp.answers import Json, member
from lameduck.wire import eras

SESSION = "Mcp-Session-Id"
VERSION = "MCP-Protocol-Version"
POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_BASE64 = re.compile(r"=\?base64\?(.*)\?=")
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")


def mirrored(message: Json, input_schema: Json) -> dict[str, str]:
    params = member(message, "params")
    version = member(params, "_meta").get(eras.VERSION)
    if version is None:
        return {}
    values = {VERSION: version, "Mcp-Method": message.get("method")}
    for key in ("taskId", "uri", "name"):
        if key in params:
            values["Mcp-Name"] = params[key]
    values.update(_marked(input_schema, member(params, "arguments")))
    return {name: _encoded(value) for name, value in values.items()}


def mismatch(message: Json, input_schema: Json, sent: Mapping[str, str]) -> str | None:
    """The name of a header that does not say what the body does."""
    for name, value in mirrored(message, input_schema).items():
        if name not in sent or _decoded(sent[name]) != _decoded(value):
            return name
    return None


def _decoded(value: str) -> bytes | None:
    if not (wrapped := _BASE64.fullmatch(value)):
        return value.encode(errors="replace")
    with suppress(ValueError):
        return base64.b64decode(wrapped[1], validate=True)
    return None


def _marked(schema: Json, arguments: Json) -> Iterator[tuple[str, object]]:
    for name, value in arguments.items():
        described = member(schema, "properties", name)
        header = described.get("x-mcp-header")
        if isinstance(value, dict) and described:
            yield from _marked(described, value)
        elif isinstance(header, str) and _TOKEN.fullmatch(header) and value is not None:
            yield f"Mcp-Param-{header}", value


def _encoded(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if _PLAIN.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
