"""Finds the machine codes, the message and the hints in an error's body."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from lameduck.core.responses import times

LARGEST_BODY = 256 * 1024
_MOST_NODES = 256
_LONGEST_CODE = 200
_LONGEST_MESSAGE = 2000
# A refusal inside a success has no data to speak of, so its marker comes early.
_HEAD = 2048
_MARKER = re.compile(rb'"(?:errors"\s*:\s*\[|ok"\s*:\s*false)')

_CODES = frozenset(
    {"code", "Code", "type", "__type", "status", "reason", "error", "error_code", "errorCode"}
    | {"quotaId", "quota_limit"}
)
_MESSAGES = frozenset({"message", "Message", "title", "error", "errors", "error_description"})
_NESTED = frozenset(
    {"error", "Error", "errors", "details", "violations", "metadata", "innerError", "innererror"}
    | {"extensions", "cost", "parameters"}
)
_GRAPHQL = frozenset({"message", "type", "extensions"})
_XML = re.compile(r"<(Code|Message)>([^<]*)<")


@dataclass(slots=True)
class Error:
    """What a body says went wrong."""

    codes: list[str] = field(default_factory=list)
    message: str = ""
    wait: float | None = None
    needed: str = ""

    def add_code(self, code: str) -> None:
        # AWS writes `namespace#Code`, `Code:documentation` and `Code;Sender`.
        code = code[:_LONGEST_CODE].rpartition("#")[2].partition(":")[0].partition(";")[0]
        if code:
            self.codes.append(code)

    def add_message(self, text: str) -> None:
        self.message = f"{self.message}\n{text[:_LONGEST_MESSAGE]}"[: 2 * _LONGEST_MESSAGE]


def of_failure(body: bytes) -> Error:
    """Read the body of a response whose status already says that it failed."""
    document = _json(body)
    if isinstance(document, dict | list):
        return _search(document)
    error = Error()
    text = body[:_HEAD].decode(errors="replace")
    for tag, content in _XML.findall(text):
        (error.add_code if tag == "Code" else error.add_message)(content)
    if not error.codes:
        error.add_message(text)
    return error


def of_success(body: bytes) -> Error | None:
    """The error inside a success, if it comes in Slack's envelope or in GraphQL's."""
    if not _MARKER.search(body, 0, _HEAD) or not isinstance(document := _json(body), dict):
        return None
    slack = document.get("ok") is False and isinstance(document.get("error"), str)
    return _search(document) if slack or _is_failed_graphql(document) else None


def _is_failed_graphql(document: dict[str, Any]) -> bool:
    errors, data = document.get("errors"), document.get("data")
    return (
        document.keys() <= {"data", "errors", "extensions"}
        and isinstance(errors, list)
        and bool(errors)
        and all(isinstance(error, dict) and _GRAPHQL & error.keys() for error in errors)
        # With part of the data there, part of the request worked.
        and (data is None or (isinstance(data, dict) and all(v is None for v in data.values())))
    )


def _json(body: bytes) -> object:
    # Not msgspec, which refuses the lone surrogate that a message cut short may end in.
    try:
        return json.loads(body) if len(body) <= LARGEST_BODY else None
    except (ValueError, RecursionError):
        return None


def _search(document: object) -> Error:
    error = Error()
    nodes = [document]
    for node in nodes:
        if isinstance(node, list):
            nodes.extend(node[: max(_MOST_NODES - len(nodes), 0)])
        elif isinstance(node, dict):
            for key, value in node.items():
                if isinstance(value, str):
                    if key in _CODES:
                        error.add_code(value)
                    if key in _MESSAGES:
                        error.add_message(value)
                elif key in _NESTED and len(nodes) < _MOST_NODES:
                    nodes.append(value)
            if error.wait is None:
                error.wait = _wait(node)
            if isinstance(node.get("needed"), str):
                error.needed = node["needed"][:_LONGEST_MESSAGE]
    return error


def _wait(node: dict[str, Any]) -> float | None:
    if isinstance(throttle := node.get("throttleStatus"), dict):  # Shopify's leaky bucket
        cost = _amount(node.get("requestedQueryCost"))
        left, rate = (
            _amount(throttle.get("currentlyAvailable")),
            _amount(throttle.get("restoreRate")),
        )
        return max(cost - left, 0) / rate if cost and left is not None and rate else None
    return _amount(node.get("retry_after", node.get("retryDelay")))


def _amount(value: object) -> float | None:
    return times.duration(str(value)[:40]) if isinstance(value, str | int | float) else None
